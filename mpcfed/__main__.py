from mpcfed.cli import main

main()
