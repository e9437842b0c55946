# shellcheck shell=bash
# Puts a release into service, and keeps the one before it.
#
#   /opt/blepos-edge/releases/NAME     a release, never changed once it is built
#   /opt/blepos-edge/current, previous links to two of them
#   /opt/blepos-edge/bin, docs, ...    lead to the current one

RELEASES=$PREFIX/releases
UNIT=/etc/systemd/system/blepos-edge.service
MAP_UNIT=/etc/systemd/system/blepos-map.service
RULES=/etc/udev/rules.d/70-blepos-edge.rules
SWITCHING=false # while it is true, the links may not yet name all that must be kept

# In one step, so that a power cut leaves the old link or the new one.
relink() { # LINK TARGET
    ln -sfn "$2" "$1.new"
    mv -T "$1.new" "$1"
}

# An upgrade must load the site file and the model. That also compiles its kernels while the old version still serves.
check_release() { # RELEASE
    local status=0
    say "Checking $SITE with the new version, which compiles for a while"
    as_service "$1/bin/blepos" check $SITE || status=$?
    if ((status != 0 && status != 2)); then
        die "the new version does not work here; see above. Nothing was replaced."
    elif ((status == 2)) && [[ -e $PREFIX/bin/blepos ]]; then
        die "the new version cannot use $SITE, so the old one stays in service. Mend what is named above, and run this again."
    fi
}

# An installation without releases/ has its environment in the prefix itself. That becomes a release like any other.
adopt_flat_installation() {
    [[ -e $PREFIX/pyvenv.cfg ]] || return 0
    local release=$RELEASES/adopted
    mkdir -p $release/systemd
    find $PREFIX -mindepth 1 -maxdepth 1 ! -name releases ! -name wheels -exec mv -t $release {} +
    if [[ -e $release/bin/blepos && -e $UNIT ]]; then # or that installation never finished
        cp $UNIT $release/systemd
        cp "$SOURCE/systemd/${RULES##*/}" $release/systemd
        relink $PREFIX/current $release
    fi
}

switch_to() { # RELEASE
    local name
    sync -f "$1"
    relink $PREFIX/current "$1"
    for name in benchmarks docs engines; do relink $PREFIX/$name current/$name; done
    for name in python blepos blepos-report; do install -D "$SOURCE/scripts/installer/launcher" $PREFIX/bin/$name; done
    ln -sf $PREFIX/bin/{blepos,blepos-report} /usr/local/bin
    install -m 644 "$1/systemd/${UNIT##*/}" $UNIT
    install -D -m 644 "$1/systemd/${RULES##*/}" $RULES
    systemctl enable -q blepos-edge
    booted || return 0
    systemctl daemon-reload
    if command -v udevadm >/dev/null; then
        # The rule must also reach the receivers that are plugged in already.
        udevadm control --reload && udevadm trigger --subsystem-match=tty || warn "udev did not take up $RULES."
    fi
}

restart_service() { ! booted || systemctl restart blepos-edge; }

# If the service was running, and does not start with this release, the one that was running comes back.
take_over() { # RELEASE
    local old older was_running=false problem=""
    SWITCHING=true
    adopt_flat_installation
    old=$(readlink -e $PREFIX/current || true)
    older=$(readlink -e $PREFIX/previous || true)
    if booted && systemctl is-active -q blepos-edge; then was_running=true; fi
    say "Starting the service"
    [[ -z $old ]] || relink $PREFIX/previous "$old" # first, so that --rollback works after an interruption
    switch_to "$1"
    restart_service || problem="the service did not start. See why with: journalctl -u blepos-edge"
    if [[ -n $problem && -n $old ]] && $was_running; then
        switch_to "$old"
        if [[ -n $older ]]; then relink $PREFIX/previous "$older"; else rm $PREFIX/previous; fi
        if restart_service; then problem+=$'\n'"The version that was running is back in service."; fi
    fi
    SWITCHING=false
    [[ -z $problem ]] || die "$problem"
}

remove_map() {
    [[ -e $MAP_UNIT ]] || return 0
    if booted; then systemctl stop blepos-map; fi
    systemctl disable -q blepos-map
    rm $MAP_UNIT
    if booted; then systemctl daemon-reload; fi
}

# The map's service runs the current release, if it is wanted. A release that has no unit for it keeps the one there is.
follow_with_map() {
    [[ $map != no-map ]] || remove_map
    [[ $map == map || -e $MAP_UNIT ]] || return 0
    local unit=$PREFIX/current/systemd/${MAP_UNIT##*/}
    [[ ! -e $unit ]] || install -m 644 "$unit" $MAP_UNIT
    [[ $map != map ]] || systemctl enable -q blepos-map
    booted || return 0
    systemctl daemon-reload
    if [[ $map == map ]]; then systemctl restart blepos-map; else systemctl try-restart blepos-map; fi
}

# Those that failed or have been superseded twice, and the kernels that were compiled before either of the kept ones.
remove_unused_releases() {
    local release oldest
    ! $SWITCHING || return 0
    for release in "$RELEASES"/*; do
        [[ $release -ef $PREFIX/current || $release -ef $PREFIX/previous ]] || rm -rf "$release"
    done
    oldest=$(ls -tr "$RELEASES"/*/pyvenv.cfg 2>/dev/null | head -1) || true
    if [[ -n $oldest && -d $CACHE/numba ]]; then
        as_service find $CACHE/numba -mindepth 1 -maxdepth 1 ! -newer "$oldest" -exec rm -rf {} +
    fi
}
