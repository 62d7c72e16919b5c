"""Each cloud has all that goes with one."""

import re
import tomllib

from docs.generator import clouds
from tests.infra.clouds.gpu.double import CLOUDS
from tests.live.test_contract import USUAL


def test_each_cloud_has_an_extra_a_page_a_fake_and_a_live_test():
    docs = clouds.PAGE.parent
    names = {each.name for each in clouds.our_clouds()}
    project = tomllib.loads((docs.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert names == {"aws", "gcp", *CLOUDS} == USUAL.keys()
    assert names <= extras.keys() & set(re.findall(r"\w+", extras["all"][0]))
    assert names <= {page.stem for page in docs.glob("*.md")}
