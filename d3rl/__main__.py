from d3rl.cli import main

main()
