"""What `trainshed shell`, `trainshed stacks` and a job's agent agree on."""

SHELL_FIFO = "/tmp/.trainshed-shell"
SHELL_READY = "Waiting for the shell."
STACKS_END = "End of the stacks."


def shell_command(words: tuple[str, ...]) -> list[str]:
    """Return a command line that runs the given words, or an interactive shell.

    It holds the FIFO open, so that a job which waits for the shell lasts as long as it does.
    """
    # In sh: if the FIFO exists, open it as descriptor 9. Without words, take bash or else sh. Then run the words.
    hold = f"[ ! -p {SHELL_FIFO} ] || exec 9>{SHELL_FIFO}"
    return [
        "/bin/sh",
        "-c",
        f'{hold}; [ $# -gt 0 ] || set -- "$(command -v bash || echo sh)"; exec "$@"',
        "sh",
        *words,
    ]
