from npu_server.cli import main

main()
