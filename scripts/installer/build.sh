# shellcheck shell=bash
# Builds a release: a virtual environment with the program, beside its docs, benchmarks and unit.
#
# The environment has no system packages but TensorRT. Ubuntu's setuptools 39 would break pip's builds, and its SciPy 1.8
# does not work with the NumPy that pip brings. All is resolved and downloaded before anything is compiled.

WHEELS=$PREFIX/wheels # what was compiled, for later upgrades and for other machines of the same kind
CUDA=/usr/local/cuda
GPU_PROBLEM="" # why this Jetson goes without its GPU

pip() { "$ENVIRONMENT/bin/python" -m pip -q --disable-pip-version-check "$@"; }

make_environment() {
    chmod 755 "$ENVIRONMENT"
    $PYTHON -m venv "$ENVIRONMENT"
    if python_is_3_6; then
        pip install pip==21.3.1 # the stock pip would compile numpy
        pip install setuptools==59.6.0 wheel==0.37.1
    else
        pip install --upgrade pip setuptools wheel
    fi
}

make_own_wheel() {
    mkdir "$WORK/source" # a copy, so that no file of root's is left in the checkout
    cp -R "$SOURCE"/{blepos_edge,setup.cfg,setup.py,pyproject.toml,README.md,LICENSE} "$WORK/source"
    pip wheel --no-deps --no-build-isolation --wheel-dir "$WORK/own" "$WORK/source"
}

# Fetches the program with an extra, and all that they need, as wheels or else as source archives.
# An isolated build would download and compile a numpy of its own.
download() { # FOLDER EXTRA [REQUIREMENT...]
    local folder=$1 extra=$2 wheel=("$WORK"/own/*.whl)
    shift 2
    PATH=$CUDA/bin:$PATH pip download --dest "$folder" --no-build-isolation --prefer-binary \
        --find-links $WHEELS --find-links "$WORK/required" "${wheel[0]}[$extra]" "$@"
}

install_wheels() { # FOLDER
    find "$1" -name '*.whl' -print0 | xargs -0 -r "$ENVIRONMENT/bin/python" -m pip -q install --no-index --no-deps
}

compile_archives() { # FOLDER
    local archive built
    for archive in "$1"/*; do
        [[ -f $archive && $archive != *.whl ]] || continue
        say "Compiling ${archive##*/}, which can take minutes on a Jetson Nano"
        built=$(mktemp -d -p "$WORK")
        # A Jetson's TBB is too old for numba, which needs none here.
        PATH=$CUDA/bin:$PATH LLVM_CONFIG=/usr/bin/llvm-config-9 NUMBA_DISABLE_TBB=1 \
            pip wheel --no-index --no-deps --no-build-isolation --wheel-dir "$built" "$archive" || return
        install_wheels "$built" || return
        mv "$built"/*.whl $WHEELS
    done
}

system_tensorrt() {
    $PYTHON -c 'import importlib.util as u; print(u.find_spec("tensorrt").submodule_search_locations[0])' 2>/dev/null
}

# Fetches what the GPU needs. Whatever is missing is put into GPU_PROBLEM.
download_gpu_parts() {
    local file remedy="Install the SDK with \`sudo apt-get install nvidia-jetpack\`, and run this again."
    system_tensorrt >/dev/null || apt_install python3-libnvinfer || true
    # Not on a Nano, whose card may have no room for the SDK's gigabytes.
    python_is_3_6 || [[ -x $CUDA/bin/nvcc ]] || apt_install nvidia-jetpack || true
    if ! system_tensorrt >/dev/null; then
        GPU_PROBLEM="TensorRT is not installed. $remedy"
    elif [[ ! -f $CUDA/include/cuda.h ]] && ! compgen -G "$WHEELS/pycuda-*.whl" >/dev/null; then
        GPU_PROBLEM="PyCUDA cannot be compiled without cuda.h. $remedy"
    elif ! download "$WORK/gpu" gpu; then
        GPU_PROBLEM="PyCUDA could not be downloaded; pip's message is above."
    fi
    [[ -z $GPU_PROBLEM ]] || warn "going on without the GPU. $GPU_PROBLEM"
    for file in "$WORK"/required/*; do rm -f "$WORK/gpu/${file##*/}"; done
}

install_gpu_parts() {
    local packages=("$ENVIRONMENT"/lib/python3.*/site-packages)
    ln -s "$(system_tensorrt)" "${packages[0]}/tensorrt"
    if ! install_wheels "$WORK/gpu" || ! compile_archives "$WORK/gpu"; then
        GPU_PROBLEM="PyCUDA could not be compiled; the compiler's message is above."
    elif ! as_service "$ENVIRONMENT/bin/python" -c 'import pycuda.driver, tensorrt'; then
        GPU_PROBLEM="TensorRT or PyCUDA cannot be imported; the message is above."
    fi
}

build_release() { # FOLDER
    ENVIRONMENT=$1
    mkdir -p $WHEELS "$WORK/required"
    say "Resolving and downloading the requirements"
    make_environment
    make_own_wheel
    download "$WORK/required" systemd systemd-python==235 ||
        die "the requirements could not be resolved or downloaded; pip's message is above. Nothing was replaced."
    install_wheels "$WORK/required" # numpy among them, which PyCUDA's source needs even to be read
    if on_jetson; then download_gpu_parts; fi

    compile_archives "$WORK/required" || die "a requirement could not be compiled; see above. Nothing was replaced."
    if on_jetson && [[ -z $GPU_PROBLEM ]]; then install_gpu_parts; fi
    cp -R --no-preserve=mode "$SOURCE"/{benchmarks,docs,engines,systemd} "$ENVIRONMENT"
}
