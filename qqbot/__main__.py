from qqbot.cli import main

main(prog_name="qqbot")
