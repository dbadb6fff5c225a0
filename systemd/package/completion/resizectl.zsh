#compdef resizectl
# The program writes its own completion, which replaces this function.
eval "$(resizectl completion zsh)"
_resizectl "$@"
