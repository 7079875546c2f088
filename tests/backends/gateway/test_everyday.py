"""Everyday commands say the same through the gateway as to one engine."""

import re
import subprocess

from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway

# One line is one command, for `sh`.
SCRIPT = r"""
docker version --format '{{.Server.APIVersion}} {{.Server.Version}} {{.Server.Os}}'
docker info --format '{{.OSType}} {{.Swarm.LocalNodeState}} {{.Containers}}'
docker ps
docker run --rm $I sh -c 'echo out; echo err >&2; exit 3'
echo piped | docker run --rm -i $I cat
docker run --rm $I no-such-program
docker run -d --name web -l tier=front -e A=b $I sh -c 'trap exit TERM; echo up; sleep 999 & wait'
docker create --name idle $I true
docker run --name done -t $I sh -c 'echo x > /made; echo bye; exit 7'
docker create --name web $I true
docker create --name 'bad name' $I true
docker ps -a --format '{{.Names}} {{.Image}} {{.Command}} {{.State}} {{.Label "tier"}}'
docker ps -l --format '{{.Names}}'
docker ps -a -f before=done -f since=web --format '{{.Names}}'
docker ps -f label=tier=front -q
docker ps -a -f exited=7 --format '{{.Names}}'
docker ps -f colour=red
docker ps -f status=sleepy
docker inspect -f '{{.Name}} {{.State.Status}} {{json .Config.Labels}} {{.Config.Env}}' web done
docker inspect -f '{{.Name}}' $(docker ps -q | cut -c1-8)
docker inspect nothing
docker logs web
docker logs -t --tail 1 done
docker logs nothing
docker wait done nothing
docker start -a done
docker diff done
docker export done | tar -t | grep -x made
docker top web -o pid,comm | grep -c sleep
docker top idle
docker stats --no-stream --format '{{.Name}}' idle
docker port web
docker exec web sh -c 'echo $A; exit 5'
echo abc | docker exec -i web wc -c
docker exec -d web true
docker exec web no-such-program
docker exec idle true
docker exec nothing true
docker attach idle
echo hello > f; docker cp f web:/f && docker cp web:/f g && cat g
docker cp web:/nothing g
docker cp f web:/no/where/ 2>&1 | grep -v ^time=
docker cp nothing:/f g
docker pause idle
docker unpause web
docker rename web site; docker rename site idle; docker rename nothing x
docker update --restart on-failure site
docker rm site
docker restart -t 1 site nothing
docker kill idle nothing
docker kill -s NOSUCH site
docker stop site site nothing
docker events --since $T --until $(date +%s.%N) -f container=idle --format '{{.Action}}'
docker events --since $T --until $((T - 5))
docker rm idle nothing
docker rm -f nothing
docker container prune -f
docker ps -a
docker images $I --format '{{.Repository}} {{.Tag}} {{.Size}}'
docker tag $I mine:1 && docker image inspect -f '{{.RepoTags}}' mine:1
docker history -q mine:1
docker save mine:1 > saved; docker rmi mine:1; docker load -q < saved
docker run --rm mine:1 echo loaded
docker rmi mine:1 nothing
docker network create -l a=b net
docker network create net
docker network ls --format '{{.Name}} {{.Driver}} {{.Labels}}'
docker network inspect -f '{{.Name}} {{.Scope}}' net nothing
docker run --rm --network net $I true
docker network rm net nothing
docker volume create data
docker run --rm -v data:/d $I sh -c 'echo kept > /d/f'
docker run --rm -v data:/d $I cat /d/f
docker volume ls
docker volume inspect -f '{{.Name}} {{.Driver}}' data nothing
docker volume rm data nothing
"""


def masked(text):
    text = re.sub(r"\b([0-9a-f]{64}|[0-9a-f]{12})\b", lambda found: f"ID{len(found[0])}", text)
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d{10}\b", "TIME", text)


def transcript(environ, folder):
    folder.mkdir()
    environ = {**environ, "I": IMAGE, "T": subprocess.getoutput("date +%s")}
    said = {}
    for line in SCRIPT.strip().splitlines():
        done = subprocess.run(
            line,
            shell=True,
            env=environ,
            cwd=folder,
            input="",
            capture_output=True,
            text=True,
            timeout=60,
        )
        said[line] = (done.returncode, masked(done.stdout), masked(done.stderr))
    return said


def test_the_script_gives_the_same_output_and_exit_codes(engines, tmp_path):
    direct = transcript(engines.environ(), tmp_path / "direct")
    assert {0, 1, 3, 5, 7, 125} <= {code for code, _, _ in direct.values()}
    engines.reset()
    through = transcript(LabGateway(engines).environ(), tmp_path / "through")
    differences = [
        f"{line}\n  direct:  {direct[line]}\n  gateway: {through[line]}"
        for line in direct
        if direct[line] != through[line]
    ]
    assert not differences, "\n".join(differences)
