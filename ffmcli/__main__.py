from ffmcli.cli import main

main()
