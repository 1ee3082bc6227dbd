import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import load_recipe


@pytest.mark.parametrize(
    ("content", "message"),
    [("seed: 1\nseed: 2", "duplicate key .seed"), ("- a", "must hold keys"), ("a: 1\n b: 2", "line 2")],
)
def test_broken_yaml_is_refused(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(ConfigError, match=f"(?s)r.yaml.*{message}"):
        load_recipe(str(tmp_path / "r.yaml"))


BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1}, ' * 6}]\n" for k in range(1, 25))


MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{k}: &a{k} {{<<: [{f'*a{k - 1}, ' * 6}]}}\n" for k in range(1, 12))


TALL = "a0: &a0 [x]\n" + "".join(f"a{k}: &a{k} [*a{k - 1}]\n" for k in range(1, 400))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB, "100,000 values"),
        (MERGES, "100,000 values"),
        (TALL, "32 levels"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("a: &a {b: *a}", "&a contains itself"),
        ("note: " + "x" * 2**18, "262,144 bytes"),
        ('note: "\\ud83d"', "not valid YAML"),
    ],
    ids=["bomb", "merges", "tall", "deep", "recursive", "long", "half a character"],
)
def test_yaml_past_a_limit_is_refused_in_a_file_and_in_a_setting(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    for arguments in ([tmp_path / "r.yaml"], ["lab", [f"note={content}"]]):
        with pytest.raises(ConfigError, match=message):
            load_recipe(*arguments)
