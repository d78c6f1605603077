from focusjax.cli.app import main

main()
