# shellcheck shell=bash
# Sets mosquitto up, and never loses or weakens a setting that is there.
#
# It writes only conf.d/blepos.conf and the user blepos, and only for a broker whose access nobody else has set up.
# It never allows anonymous clients: a broker without any such settings lets them in by itself.

BROKER_MAIN_CONF=/etc/mosquitto/mosquitto.conf
BROKER_FOLDER=/etc/mosquitto/conf.d
BROKER_CONF=$BROKER_FOLDER/blepos.conf
BROKER_USERS=/etc/mosquitto/blepos.passwd
PASSWORD=/etc/blepos/mqtt-password

# The settings that say who may connect, and where. Another include_dir may hold any of them.
ACCESS_SETTINGS='listener|port|bind_address|bind_interface|per_listener_settings|allow_anonymous|password_file|acl_file'
ACCESS_SETTINGS+='|psk_file|psk_hint|plugin|global_plugin|auth_plugin|cafile|capath|certfile|clientid_prefixes|include_dir'
ACCESS_SETTINGS+='|max_connections|protocol|mount_point|use_username_as_clientid' # each opens the default listener
INCLUDE_LINE="[[:space:]]*include_dir[[:space:]]+$BROKER_FOLDER/?[[:space:]]*"
LOCAL_LINES='listener 1883 127\.0\.0\.1|allow_anonymous true' # what blepos.conf may say of a broker for this machine

# Prints the user's own access settings, each behind the name of its file.
own_access_settings() {
    [[ -e $BROKER_MAIN_CONF ]] || return 0
    grep -qxE "$INCLUDE_LINE" $BROKER_MAIN_CONF || echo "$BROKER_MAIN_CONF does not include $BROKER_FOLDER"
    grep -HsaE "^[[:space:]]*($ACCESS_SETTINGS)[[:space:]]" $BROKER_MAIN_CONF $BROKER_FOLDER/*.conf |
        grep -avxE "$BROKER_MAIN_CONF:$INCLUDE_LINE|$BROKER_CONF:($LOCAL_LINES)" || true
}

broker_is_opened() { grep -qsxF "password_file $BROKER_USERS" $BROKER_CONF; }

# A SysV script, as on Ubuntu 18.04, succeeds even if the broker ends at once.
restart_broker() { ! booted || { systemctl restart mosquitto && sleep 1 && pidof mosquitto >/dev/null; }; }

# Gives blepos.conf these lines, and takes them back if mosquitto does not start with them.
configure_broker() { # TEXT
    local before
    before=$(cat $BROKER_CONF 2>/dev/null || true)
    echo "$1" >$BROKER_CONF
    systemctl enable -q mosquitto
    restart_broker && return
    if [[ -n $before ]]; then echo "$before" >$BROKER_CONF; else rm $BROKER_CONF; fi
    restart_broker || true
    die "mosquitto did not start, so its configuration is as it was. See why in /var/log/mosquitto/mosquitto.log"
}

confine_broker() {
    local own lines=()
    own=$(own_access_settings)
    if [[ -n $own ]] && grep -qsx 'allow_anonymous true' $BROKER_CONF; then
        warn "$BROKER_CONF lets anonymous clients in, beside settings of your own. Remove that line if you want no such clients."
    fi
    [[ ! -e $BROKER_CONF ]] || return 0
    if [[ -n $own ]]; then
        say "mosquitto has access settings of your own, and is left as it is. Put its login under [mqtt] in $SITE"
        return
    fi
    lines+=("# Written by blepos-edge's installer, which keeps what you add.")
    if installed_before mosquitto 2; then lines+=("listener 1883 127.0.0.1"); fi # later ones stay local by themselves
    if ! installed_before mosquitto 1.5; then lines+=("set_tcp_nodelay true"); fi # earlier ones do not start with it
    configure_broker "$(printf '%s\n' "${lines[@]}")"
}

check_broker_can_be_opened() {
    local own
    own=$(own_access_settings)
    if [[ -n $own ]] && ! broker_is_opened; then
        die "mosquitto has access settings of your own. Add a user for blepos yourself, and leave --lan out."$'\n'"$own"
    fi
}

make_broker_password() {
    [[ -s $PASSWORD ]] || head -c 18 /dev/urandom | base64 | tr '+/' 'xy' | install -m 640 -g blepos /dev/stdin $PASSWORD
}

# Sets the password of blepos, and keeps every other user.
set_broker_user() {
    local entry=$WORK/broker-user draft=$BROKER_USERS.draft
    # Through a file, because other users can read a command's arguments.
    printf 'blepos:%s\n' "$(head -1 $PASSWORD | tr -d '\r')" | install -m 600 /dev/stdin "$entry"
    mosquitto_passwd -U "$entry"
    [[ -e $BROKER_USERS ]] || install -m 600 -o mosquitto /dev/null $BROKER_USERS
    cp -p $BROKER_USERS $draft
    { grep -av '^blepos:' $BROKER_USERS || true; cat "$entry"; } >$draft
    sync $draft
    mv $draft $BROKER_USERS
}

open_broker() {
    local user_changed=false
    if ! grep -qs '^blepos:' $BROKER_USERS || [[ $PASSWORD -nt $BROKER_USERS ]]; then
        set_broker_user
        user_changed=true
    fi
    if ! broker_is_opened; then
        configure_broker "$(
            grep -avxE "$LOCAL_LINES" $BROKER_CONF || true
            printf 'listener 1883\nallow_anonymous false\npassword_file %s\n' $BROKER_USERS
        )"
    elif $user_changed; then
        restart_broker
    fi
    say "The broker is open to the network. The user is blepos, and the password is in $PASSWORD"
}
