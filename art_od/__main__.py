from art_od.cli import main

main()
