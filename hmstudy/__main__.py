from hmstudy.cli import app

app(prog_name="hmstudy")
