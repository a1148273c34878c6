use super::*;

/// Each task as `name|prompt|priority`.
fn read(file: &str, text: &str) -> Result<Vec<String>, String> {
    let describe = |row: TaskRow| {
        format!("{}|{}|{}", row.name.unwrap_or_default(), row.prompt, row.priority.unwrap_or(0))
    };
    parse(file, text)
        .map(|(rows, _)| rows.into_iter().map(describe).collect())
        .map_err(|error| error.to_string())
}

#[test]
fn every_way_to_save_the_same_tasks_reads_alike() {
    for (file, text) in [
        ("t.csv", "name,prompt,priority\na,\"one, two; \"\"3\"\"\",2\n,\"x\ny\",\n"),
        (
            "T.CSV",
            "Night's work;;\n;;\n\n NAME ;Prompt;PRIORITY;Notes\na;\"one, two; \"\"3\"\"\";2,00;hm\n;;\n;\"x\ny\"\n;;",
        ),
        (
            "t.csv",
            "sep=;\npriority;prompt;name;;\n2;\"one, two; \"\"3\"\"\";a;;\npriority;prompt;name;;\n;\"x\ny\";;;",
        ),
        ("t.txt", "name\tprompt\tpriority\na\tone, two; \"3\"\t2\n\t\"x\ny\"\n"),
        (
            "stdin",
            "{\"Name\":\"a\",\"prompt\":\"one, two; \\\"3\\\"\",\"priority\":2}\n\n{\"prompt\":\"x\\ny\",\"name\":null}",
        ),
        (
            "t.json",
            "[\n {\"name\":\"a\",\"prompt\":\"one, two; \\\"3\\\"\",\"priority\":\"2\"},\n {\"prompt\":\"x\\ny\"}\n]",
        ),
    ] {
        assert_eq!(read(file, text).unwrap(), ["a|one, two; \"3\"|2", "|x\ny|0"], "{text}");
    }
}

#[test]
fn plain_lines_stay_whole() {
    let lines = ["[bug] fix name, prompt, repo", "#12 {x}; \"quoted", "-p"];
    assert_eq!(read("t.txt", &lines.join("\n\n")).unwrap(), lines.map(|line| format!("|{line}|0")));
    assert_eq!(read("t.txt", "a\n\nprompt\n\"b\" c").unwrap(), ["|a|0", "|prompt|0", "|\"b\" c|0"]);
    assert_eq!(
        read("t.txt", "\"a, \"\"b\"\"\"\nc\n\"d\ne\"\n").unwrap(),
        ["|a, \"b\"|0", "|c|0", "|d\ne|0"]
    );
    assert_eq!(read("t.csv", "Prompt,,\n,,\n,Name,Prompt\n0,a,5\" b").unwrap(), ["a|5\" b|0"]);
    assert_eq!(read("t.md", "| prompt |\n|:--|\n| a, b |").unwrap(), ["|a, b|0"]);
    assert_eq!(read("t.csv", "Prompt\none, two; three\n").unwrap(), ["|one, two; three|0"]);
    assert_eq!(read("t.csv", "name,prompt,priority\n名前,x,−3E+00").unwrap(), ["名前|x|-3"]);
}

#[test]
fn every_mistake_is_told_with_its_row() {
    let said = read(
        "t.csv",
        "Title\n\nprompt,priority\n\"a\nb\",1\n,2\n\nc,high\nd,1,extra\n\"e,1\nf,1\n",
    )
    .unwrap_err();
    for part in [
        "row 5: it has no `prompt`",
        "row 7: the priority \"high\"",
        "row 8: it has more cells",
        "row 9: a quote",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    for (file, text, part) in [
        ("t.csv", "task,name\na,b", "no header has a `prompt`"),
        ("t.csv", "prompt,Branch\na,b", "row 1: `Branch` is not a field; call it `ref`"),
        ("t.csv", "prompt,Repo URL\na,b", "call it `repo`"),
        ("t.csv", "name,prompt,,\na,Fix this, and that", "row 2: it has more cells"),
        ("t.csv", "name,prompt\na,\"Foo\" is broken", "row 2: a quote"),
        ("t.tsv", "name\tprompt\na\t\"Save\nb\t5\" disks\nc\tx", "row 2: a quote"),
        ("t.csv", "prompt,priorty\na,1", "call it `priority`"),
        ("t.csv", "prompt,Prompt\na,b", "there twice"),
        ("t.csv", "prompt;priority\na;2,000", "row 2: the priority"),
        ("t.csv", "prompt\n\n", "has no tasks"),
        ("t.jsonl", "{\"prompt\":\"a\"}\n\n{\"prompt\":", "row 3: this is not JSON"),
        ("t.jsonl", "{\"prompt\":[1]}", "row 1: `prompt` must be text"),
        ("t.txt", &"a\n".repeat(MAX_TASKS + 1), "split it"),
    ] {
        let said = read(file, text).unwrap_err();
        assert!(said.contains(part), "{part} is not in {said}");
    }
}
