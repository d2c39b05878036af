"""nginx as a load balancer on loopback."""

import subprocess
from contextlib import contextmanager

from tests.support.needs import program
from tests.support.servers import eventually, free_port, listening


@contextmanager
def balancer(folder, ports):
    """Round robin, with nothing sticky. Gives its port."""
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {' '.join(f'{kind}_temp_path {kind};' for kind in kinds)}\n"
        f"upstream replicas {{ {' '.join(f'server 127.0.0.1:{each} max_fails=0;' for each in ports)} }}\n"
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://replicas; "
        "proxy_set_header Host $http_host; } } }\n"
    )
    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as nginx:
        try:
            eventually(lambda: listening(port))
            yield port
        finally:
            nginx.kill()
