from sparkseq.cli import main

main()
