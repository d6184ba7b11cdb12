# shellcheck shell=bash
# Bash completion for nfsrdma(1). Commands and flags come from --help. It contacts no server.

_nfsrdma_offer() {
    mapfile -t COMPREPLY < <(compgen "$@")
}

_nfsrdma() {
    local program=${1/#\~\//$HOME/} word=$2 previous=$3 command='' program_at=0 options_ended='' setting='' i
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        # Bash splits vers=3 into three words.
        case ${COMP_WORDS[i - 1]} in -o | --options | = | :) continue ;; esac
        case ${COMP_WORDS[i]} in
        --) options_ended=yes ;;
        -* | = | :) ;;
        *)
            if [[ -z $command ]]; then
                command=${COMP_WORDS[i]}
            elif [[ $command == run ]]; then
                program_at=$i
                break
            fi
            ;;
        esac
    done

    [[ $previous == = ]] && setting=${COMP_WORDS[COMP_CWORD - 2]}
    [[ ${COMP_WORDS[COMP_CWORD]} == = ]] && setting=$previous

    if ((program_at > 0)); then
        compopt -o default 2>/dev/null
    elif [[ $previous == -o || $previous == --options ]]; then
        compopt -o nospace 2>/dev/null
        _nfsrdma_offer -P "${word%"${word##*,}"}" -W 'vers= proto= provider= port= nconnect= remoteports=
            localports= rsize= wsize= hard soft softerr timeo= retrans= uid= gid= mountport= ro' -- "${word##*,}"
    elif [[ -n $setting ]]; then
        case $setting in
        *vers) _nfsrdma_offer -W '3 4 4.0 4.1 4.2' -- "$word" ;;
        *proto) _nfsrdma_offer -W 'rdma rdma6 tcp tcp6' -- "$word" ;;
        *provider) _nfsrdma_offer -W 'auto verbs iwarp' -- "$word" ;;
        esac
    elif [[ $word == -* && -z $options_ended ]]; then
        _nfsrdma_offer -W "$("$program" ${command:+"$command"} --help 2>/dev/null |
            sed -n 's/^ *\(-[-,[:alnum:]]*\).*/\1/p' | tr , ' ')" -- "$word"
    elif [[ -z $command ]]; then
        _nfsrdma_offer -W "$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z]*\)  .*/\1/p')" -- "$word"
    elif [[ $command == run ]]; then
        compopt -o default 2>/dev/null
        _nfsrdma_offer -c -- "$word"
    elif [[ $command == mounts || $command == upgrade || ($command == doctor && $word == /* && $previous != :) ]]; then
        # From the table, since looking at a mount could hang.
        _nfsrdma_offer -W "$(findmnt -rn -t fuse.nfsrdma-fuse -o TARGET 2>/dev/null | grep -x '[[:alnum:]/._+-]*')" \
            -- "$word"
    elif [[ $command =~ ^(cp|mv|sync)$ && $previous != : ]]; then
        compopt -o filenames 2>/dev/null
        _nfsrdma_offer -f -- "$word"
    fi
    return 0
}

complete -F _nfsrdma nfsrdma
