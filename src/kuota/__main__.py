from kuota.cli.main import main

main()
