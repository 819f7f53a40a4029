from headway._cli import main

main()
