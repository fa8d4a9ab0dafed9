from bochner.cli.main import main

main()
