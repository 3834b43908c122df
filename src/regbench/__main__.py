from regbench.cli.app import main

main()
