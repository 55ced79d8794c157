"""Does what a fix from `trainshed why` says, word for word, as a user who adds no thought of their own would.

It uses only the standard library, since the SDKs' interpreters import it too.
"""

import ast
import json
import re
import shlex
import subprocess
import textwrap
from pathlib import Path


def write_files(folder, files):
    """Write texts, without their indentation, or bytes, by their paths in a folder."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)


def edit_files(fix, folder):
    """Make the edits, and run the shell commands, that a fix asks for."""
    for name, number, old, new in re.findall(r"In (\S+), line (\d+), replace `(.+?)` with `(.+?)`\.", fix):
        path = Path(folder, name)
        lines = path.read_text().split("\n")
        index = int(number) - 1
        assert old in lines[index], fix
        lines[index] = lines[index].replace(old, new)
        path.write_text("\n".join(lines))
    for name, statement, number in re.findall(r"In (\S+), put `(.+?)` before line (\d+)\.", fix):
        lines = Path(folder, name).read_text().split("\n")
        index = int(number) - 1
        indentation = re.match(r"\s*", lines[index])[0]
        lines.insert(index, indentation + statement)
        Path(folder, name).write_text("\n".join(lines))
    for line, name in re.findall(r"Add the line `(.+?)` to (\S+)\.(?: |$)", fix):
        with Path(folder, name).open("a") as file:
            print(line, file=file)
    for command in re.findall(r"Run `((?!trainshed).+?)`\.", fix):
        subprocess.run(command, shell=True, cwd=folder, check=True)


def next_command(fix, failed):
    """Return the arguments for `trainshed` that a fix ends with. `failed` are those of the command that failed."""
    if rerun := re.search(r"un `trainshed (rerun .+?)`\.$", fix):
        return shlex.split(rerun[1])
    repeat = re.search(r"epeat your `trainshed (\w+)` command(?: with `(.+?)`)?\.$", fix)
    assert repeat, fix
    assert repeat[1] == failed[0], fix
    words = list(failed)
    for flag in re.findall(r"Remove `(--\S+)`", fix):
        words.remove(flag)
    if "Leave out `--own-python`" in fix:
        words.remove("--own-python")
    for old, new in re.findall(r"After `--`, replace `(.+?)` with `(.+?)`\.", fix):
        words[words.index(old)] = new
    for old, new in re.findall(r"In `--range` or `--hp`, replace `(.+?)` with `(.+?)`\.", fix):
        words = [word.replace(old, new) for word in words]
    for script in re.findall(r"Name (\S+) as the script\.", fix):
        words[1] = script
    return [*words[:2], *shlex.split(repeat[2] or ""), *words[2:]]


def change_settings(fix, settings):
    """Change the arguments of an SDK's calls. `settings` has them under the words by which a fix names each."""
    for keywords, target in re.findall(r"[Pp]ass `(\w+=.+?)` to (?:the )?`?(\w+)", fix):
        call = ast.parse(f"f({keywords})").body[0].value
        settings[target].update({each.arg: ast.literal_eval(each.value) for each in call.keywords})
    for target, pair in re.findall(r"In (?:the inputs of )?`(\w+)`, set `(.+?)`\.", fix):
        settings[target].update(json.loads(f"{{{pair}}}"))
    for target, name in re.findall(r'In `(\w+)`, remove `"(.+?)"`\.', fix):
        del settings[target][name]
    for new, old in re.findall(r'Call the channel `"(.+?)"` and not `"(.+?)"`', fix):
        settings["fit"][new] = settings["fit"].pop(old)
    for name, uri in re.findall(r'put `InputData\(channel_name="(.+?)", data_source="(.+?)"\)`', fix):
        settings["input_data_config"][name] = uri
    for code in re.findall(r"In `inputs`, put `(.+?)`\.", fix):
        settings["inputs"].append(code)
    for target, old, new in re.findall(r'In `(\w+)`, replace `(".+?")` with `(".+?")`\.', fix):
        text = json.dumps(settings[target])
        assert old in text, fix
        settings[target] = json.loads(text.replace(old, new))
