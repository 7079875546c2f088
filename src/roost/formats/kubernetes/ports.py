"""The host ports that a pod holds."""

from roost.formats.kubernetes.objects import ContainerPort, PodSpec
from roost.formats.kubernetes.places import Place
from roost.model import Port

_PROTOCOLS = ("TCP", "UDP", "SCTP")


def read_ports(spec: PodSpec, place: Place, *, strict: bool) -> tuple[Port, ...]:
    """Those of containers and sidecars; other init containers have ended when the pod runs."""
    ports: dict[Port, None] = {}
    written: set[tuple[int, str, str]] = set()
    for field, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for position, container in enumerate(containers):
            if not container.ports or (
                field == "initContainers" and container.restart_policy != "Always"
            ):
                continue
            for index, port in enumerate(container.ports):
                if not port.host_port and not spec.host_network:
                    continue
                here = place.at(field, position, "ports", index)
                held = _read_port(port, spec.host_network, here)
                if strict and field == "containers":
                    if (held.number, held.protocol, port.host_ip) in written:
                        raise here.error(f"the pod asks for {held.origin.text} twice")
                    written.add((held.number, held.protocol, port.host_ip))
                ports.setdefault(held)
    return tuple(ports)


def _read_port(port: ContainerPort, host_network: bool, place: Place) -> Port:
    field = "hostPort" if port.host_port else "containerPort"
    number = port.host_port or port.container_port
    if not 0 < number < 65536:
        raise place.error(f"{field} must be from 1 to 65535, not {number}", field)
    if host_network and number != port.container_port:
        raise place.error("with hostNetwork, hostPort must equal containerPort", field)
    protocol = port.protocol or "TCP"
    if protocol not in _PROTOCOLS:
        raise place.not_one_of("protocol", protocol, _PROTOCOLS)
    # The scheduler takes `::` for one address, not for all of them.
    address = "" if port.host_ip == "0.0.0.0" else port.host_ip
    label = "hostPort" if port.host_port else "hostNetwork port"
    text = f"{label} {address}{':' if address else ''}{number}/{protocol}"
    return Port(number, protocol.lower(), address, place.origin(text, field))
