from livesmith.main import main

main()
