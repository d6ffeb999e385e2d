# shellcheck shell=bash
# Bash completion for weir. The options come from its own --help.

_weir() {
    local word=$2 previous=$3 choices
    if ((COMP_CWORD == 1)); then
        choices="$("$1" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p') --help --version"
    elif [[ $word == -* ]]; then
        choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -E '^  -' | cut -d ' ' -f 3 | tr , ' ')
    elif [[ $previous == --sort ]]; then
        choices=$("$1" top --help | sed -n 's/.*--sort.*{\(.*\)}.*/\1/p' | tr , ' ')
    else
        # Bash then offers files.
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _weir weir
