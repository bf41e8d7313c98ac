from artifactdb.cli import main

main()
