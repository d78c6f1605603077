from tests.helpers import read_jsonl, write_jsonl


def test_the_replies_are_those_of_the_nearest_histories(tmp_path, cli):
    posts = ["the red bus is late", "is the tea hot", "the bus is late", "我 的 车 晚 了"]
    train = [{"post": post, "responses": [f"reply {n}"]} for n, post in enumerate(posts)]
    write_jsonl(tmp_path / "train.jsonl", train)
    wanted = ["The red bus is early", "我的车来了"]
    write_jsonl(tmp_path / "test.jsonl", [{"post": post, "responses": ["x"]} for post in wanted])
    command = "retrieve", "--data", tmp_path, "--out", tmp_path / "out" / "nearest.jsonl"
    cli(*command)
    english, chinese = (
        [(c["text"], c["score"]) for c in line["candidates"]] for line in read_jsonl(command[-1])
    )
    assert english == [("reply 0", -1), ("reply 2", -2), ("reply 1", -5)]
    assert chinese[0] == ("reply 3", -1)
    assert "exists" in cli(*command, status=2)
