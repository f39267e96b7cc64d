"""What a kubelet does with a pod's spec, as far as ours ask: volumes, variables, probes and preStop."""

import contextlib
import ctypes
import os
import re
import subprocess
from base64 import b64decode, b64encode

import httpx2

from tests.support.image import Container
from tests.support.outside import lacking, program
from tests.support.rendering import containers, pod_spec, the
from tests.support.repo import write

POD_IP = "10.42.0.7"
SERVICE_LINKS = {
    "RECONCILER_SERVICE_HOST": "10.96.0.9",
    "RECONCILER_SERVICE_PORT": "80",
    "RECONCILER_PORT": "tcp://10.96.0.9:80",
    "RECONCILER_PORT_80_TCP": "tcp://10.96.0.9:80",
    "RECONCILER_ADMIN_PORT": "tcp://10.96.0.10:8809",
}
"""From Services named reconciler and reconciler-admin."""
_CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def own_network():
    """Puts this thread, and all that it starts, on a network that is loopback alone. `POD_IP` is on that too."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as usual:
        if libc.unshare(_CLONE_NEWNET):
            lacking("needs to make a network namespace")
        try:
            subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
            subprocess.run([program("ip"), "address", "add", POD_IP, "dev", "lo"], check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), _CLONE_NEWNET) == 0


def secret(name, **texts):
    data = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    return {"kind": "Secret", "metadata": {"name": name}, "data": data}


def empty_dir(path):
    path.mkdir(parents=True)
    path.chmod(0o777)
    return path


class Pod(contextlib.ExitStack):
    def __init__(self, image, objects, folder):
        super().__init__()
        self.containers = {}
        self._image, self._objects, self._folder = image, objects, folder
        self._spec = pod_spec(objects)
        self._volumes = {volume["name"]: self._volume(volume) for volume in self._spec["volumes"]}

    def start(self, name):
        spec = containers(self._spec)[name]
        security = self._spec.get("securityContext", {}) | spec["securityContext"]
        assert security["readOnlyRootFilesystem"]
        user = security.get("runAsUser", self._image.user[0]), security.get("runAsGroup", self._image.user[1])
        mounts = {m["mountPath"]: (self._volumes[m["name"]], not m.get("readOnly")) for m in spec["volumeMounts"]}
        env = dict(SERVICE_LINKS) if self._spec.get("enableServiceLinks", True) else {}
        for source in spec.get("envFrom", ()):
            env |= the("ConfigMap", self._objects, source["configMapRef"]["name"])["data"]
        for variable in spec.get("env", ()):
            env[variable["name"]] = _expanded(variable["value"], env)
        arguments = spec.get("args", [] if "command" in spec else self._image.cmd)
        command = [_expanded(word, env) for word in (*spec.get("command", self._image.entrypoint), *arguments)]
        self.containers[name] = self.enter_context(Container(self._image.sandbox(mounts, user, env), command))
        return self.containers[name]

    def passes(self, name, probe):
        spec = containers(self._spec)[name]
        if run := spec[probe].get("exec"):
            return self.containers[name].execute(*run["command"]).returncode == 0
        get = spec[probe]["httpGet"]
        (port,) = [each["containerPort"] for each in spec["ports"] if each["name"] == get["port"]]
        return httpx2.get(f"http://{POD_IP}:{port}{get['path']}").status_code == 200

    def pre_stop(self, name):
        command = containers(self._spec)[name]["lifecycle"]["preStop"]["exec"]["command"]
        assert self.containers[name].execute(*command).returncode == 0
        self.containers[name].said("leaving")

    def _volume(self, volume):
        """Files are root's, and each is a link through ..data."""
        path = self._folder / volume["name"]
        if "emptyDir" in volume:
            return empty_dir(path)
        sources = volume["projected"]["sources"] or [] if "projected" in volume else [volume]
        files = {name: data for source in sources for name, data in self._files(source).items()}
        (path / "..now").mkdir(parents=True)
        write(path / "..now", files)
        (path / "..data").symlink_to("..now")
        for name in os.listdir(path / "..now"):
            (path / name).symlink_to(f"..data/{name}")
        return path

    def _files(self, source):
        if named := source.get("configMap"):
            return {key: text.encode() for key, text in the("ConfigMap", self._objects, named["name"])["data"].items()}
        named = source["secret"]
        name = named.get("secretName") or named["name"]
        if named.get("optional") and not any(each["kind"] == "Secret" for each in self._objects):
            return {}
        data = the("Secret", self._objects, name)["data"]
        items = named.get("items") or [{"key": key, "path": key} for key in data]
        return {item["path"]: b64decode(data[item["key"]]) for item in items}


def _expanded(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
