# Sourced by the scripts beside it. `prepare EXTRAS` installs the project into .venv, once for each pyproject.toml.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${MVITEDGE_VENV:-$root/.venv}

prepare() {
  local stamp="$venv/.installed$1"
  if ! cmp -s "$root/pyproject.toml" "$stamp"; then
    echo "Installing into $venv. The first time, this takes a few minutes." >&2
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --editable "$root$1" >&2
    cp "$root/pyproject.toml" "$stamp"
  fi
  export PATH="$venv/bin:$PATH"
}
