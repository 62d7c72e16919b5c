from skybus._cli import main

main()
