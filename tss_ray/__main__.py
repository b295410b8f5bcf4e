from tss_ray.cli.main import main

main()
