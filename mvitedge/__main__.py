from mvitedge.cli.main import main

main()
