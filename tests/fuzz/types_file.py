"""Types files, as CSV and as YAML: a type that is read is one that can be bought."""

from roost.formats.sources import Source
from roost.formats.types_file import read_types
from roost.model import InputError
from roost.model.sizing import PRICE_UNIT

SEEDS = [
    "name,price,cpus,memory,pods,arch,zones,max,nvidia.com/gpu,label:disk\n"
    "s,0.17,1.5,4Gi,29,amd64,a b,2,,\nl,1250,8,32Gi,,,,,1,ssd\n",
    "July\n\nName;Price;CPUs;Memory;taints;notes\ns;1.250,50 €;1,5;4 GiB;a=b:NoSchedule;12,5\n",
    'name\tprice\tcpus\tmemory\trole\tzone\ns\t"$1,250.00"\t2\t4g\tmanager\ta\nTotal\t1\t2\t4g\n',
    "types:\n- {name: s, price: 1e-3, cpus: 2, memory: 4Gi, zones: [a], max: 2, labels: {a: b}}\n",
    '{"version": 1, "types": [{"name": "s", "price": 0, "resources": {"gpu": 1}}]}',
]
WORDS = [
    "label:",
    "region",
    "os",
    "e99",
    "1,000",
    "USD",
    "sep=;",
    "```",
    "\u00a0",
    "\u0661",
    "&a",
    "*a",
]


def check(data):
    try:
        types = read_types([Source("types", data.decode(errors="replace"))])
    except InputError as error:
        line, types = error.origin.line, None
    if types is None:
        assert line
        return
    sold = [(each.node.name, zone) for each in types for zone in set(each.zones) or [None]]
    assert len(sold) == len(set(sold)) > 0
    for each in types:
        assert each.node.name
        assert 0 <= each.price <= 10**9 * PRICE_UNIT
        assert min(each.most or 0, *each.node.capacity.values()) >= 0
