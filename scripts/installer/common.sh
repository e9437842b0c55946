# shellcheck shell=bash disable=SC2034
# The paths, and the small steps, that the parts of scripts/install-jetson share.
umask 022
export DEBIAN_FRONTEND=noninteractive LANG=C.UTF-8 LC_ALL=C.UTF-8
unset PYTHONPATH PYTHONHOME # pip would take the packages there for installed ones

PREFIX=/opt/blepos-edge
CACHE=/var/cache/blepos-edge
SITE=/etc/blepos/site.toml
PYTHON=/usr/bin/python3 # TensorRT's bindings fit no other

say() { echo "==> $*"; }
warn() { echo "install-jetson: warning: $*" >&2; }
die() { echo "install-jetson: $*" >&2; exit 2; }

booted() { [[ -d /run/systemd/system ]]; }
on_jetson() { [[ -f /etc/nv_tegra_release ]]; }
python_is_3_6() { [[ $($PYTHON -V) == "Python 3.6."* ]]; }

# What is already installed stays at its version, so that a running broker is not restarted.
apt_install() { apt-get install -y -qq --no-install-recommends --no-upgrade "$@"; }

installed_before() { # PACKAGE VERSION
    local version
    version=$(dpkg-query -W -f '${Version}' "$1" 2>/dev/null) && dpkg --compare-versions "$version" lt-nl "$2"
}

# Runs a command as the service's user, with the caches that the unit names.
as_service() {
    runuser -u blepos -- env HOME=$CACHE NUMBA_CACHE_DIR=$CACHE/numba CUDA_CACHE_PATH=$CACHE/cuda "$@"
}
