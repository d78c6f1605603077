from focusjax.apps.cli.app import main

main()
