from pa.cli import main

main(prog_name="pa")
