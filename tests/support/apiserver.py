"""A real kube-apiserver and its etcd, on loopback. With no controllers and no kubelet, it judges and runs nothing."""

import contextlib
import json
import os
import subprocess

from tests.support.outside import program
from tests.support.ports import free_ports
from tests.support.repo import write
from tests.support.serving import PATIENCE, Lines

_TOKEN = "for-tests-only"


class ApiServer:
    def __init__(self, home, url):
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        write(home, {"kubeconfig": config}).joinpath("kubeconfig").chmod(0o600)

    def run(self, name, *arguments, objects=()):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return subprocess.run(
            [program(name), *arguments], input=listed, capture_output=True, text=True, env=self._environment
        )

    def check(self, name, *arguments, objects=()):
        result = self.run(name, *arguments, objects=objects)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout


@contextlib.contextmanager
def started(home):
    with contextlib.ExitStack() as stack:
        port, clients, peers = free_ports(3)
        etcd, peer = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
        stack.enter_context(
            _running(
                "etcd",
                "ready to serve client requests",
                data_dir=home / "etcd",
                listen_client_urls=etcd,
                advertise_client_urls=etcd,
                listen_peer_urls=peer,
                initial_advertise_peer_urls=peer,
                initial_cluster=f"default={peer}",
            )
        )
        key = home / "accounts.key"
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", key], check=True)
        write(home, {"tokens.csv": f"{_TOKEN},admin,admin,system:masters"})
        stack.enter_context(
            _running(
                "kube-apiserver",
                "all system priority classes are created",  # The last thing that it does before it is ready.
                etcd_servers=etcd,
                bind_address="127.0.0.1",
                advertise_address="127.0.0.1",
                endpoint_reconciler_type="none",
                secure_port=port,
                cert_dir=home,
                token_auth_file=home / "tokens.csv",
                service_account_issuer="https://127.0.0.1",
                service_account_key_file=key,
                service_account_signing_key_file=key,
                service_cluster_ip_range="10.96.0.0/24",
            )
        )
        yield ApiServer(home, f"https://127.0.0.1:{port}")


@contextlib.contextmanager
def _running(name, sign, **flags):
    command = [program(name), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        Lines(process.stdout).wait(lambda line: sign in line)
        yield
    finally:
        process.kill()
        process.wait(PATIENCE)
