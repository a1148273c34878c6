//! Any image, Dockerfiles and dev containers.

use hexfleet_protocol::blobs::Hasher;
use serde_json::{Value, json};

use crate::cache::preparations;
use crate::presets::block;
use crate::rig::*;

const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";

fn sandbox(project: &Project, keys: &str) {
    project.one_script().write(".hex/config.yaml", format!("sandbox: {{{keys}}}"));
}

fn notes(status: &Value) -> String {
    column(status, "notes").to_string()
}

#[test]
fn any_image_gets_a_named_user_and_git_and_alpine_is_told_of_musl() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, _runner) =
        (fleet.project(), fleet.runner("only", &["--agents-image", AGENT_IMAGE]));
    sandbox(&project, "");
    let script = "whoami; id -gn; echo $USER; git log --format=%s; git commit -qm second --allow-empty; \
        bash -c 'git clone -q . /tmp/copy'; touch /hexfleet/agents/x 2> /dev/null || echo read-only";
    assert_eq!(project.run(script, 0)["result"], "hexfleet\nhexfleet\nhexfleet\nfirst\nread-only");

    let alpine =
        images.build("alpine", BUSYBOX, "RUN mkdir /lib && touch /lib/ld-musl-x86_64.so.1");
    sandbox(&project, &format!("image: '{alpine}'"));
    assert_eq!(
        project.run("echo a command needs no glibc", 0)["result"],
        "a command needs no glibc"
    );
    project.graph("a: {agent: {prompt: p, role: claude}, on: {done: end}}");
    assert_mentions(text(&project.run("", 1)["why"]), &["`claude`", "musl", "based on Debian"]);
}

#[test]
fn a_dockerfile_is_built_once_for_each_context_from_the_first_files() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--allow-build"]));
    project.write("app/.hex/config.yaml", "sandbox: {dockerfile: ci/Dockerfile}");
    let dockerfile = format!(
        "\u{feff}{}COPY . /built\nRUN --mount=type=cache,target=/c \\\n  echo made > /built/by-run\n",
        images.based_on(BUSYBOX)
    );
    project.write("app/ci/Dockerfile", dockerfile.replace('\n', "\r\n"));
    project.write("app/.dockerignore", "*.md\n.hex\nci");
    project.write("app/tool", "one\n");
    project.graph(
        "a: {agent: {prompt: 'echo RUN false >> ci/Dockerfile; echo edited > tool'}, on: {done: b}}
         b: {agent: {prompt: 'ls -A /built; cat /built/tool'}, on: {done: end}}",
    );
    let run = || {
        project.status(text(
            &project.sh("cd app; $HEXFLEET run g --json").parse::<Value>().unwrap()["run_id"],
        ))
    };

    let first = run();
    assert_eq!(
        (&first["result"], preparations(&first)),
        (&json!("by-run\ntool\none"), json!([["build miss"], []]))
    );
    project.write("app/README.md", "It is not in the context.");
    assert_eq!(preparations(&run()), json!([["build hit"], []]));
    project.write("app/tool", "two\n");
    let third = run();
    assert_eq!(
        (&third["result"], preparations(&third)),
        (&json!("by-run\ntool\ntwo"), json!([["build miss"], []]))
    );
    assert_mentions(
        &project.sh("$HEXFLEET status last; $HEXFLEET logs last"),
        &["att_1: build missed the cache, and ran"],
    );
}

#[test]
fn a_build_needs_the_operators_leave_and_one_that_fails_names_its_line() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, mut plain) = (fleet.project(), fleet.runner("plain", &[]));
    let start = images.based_on(BUSYBOX);
    project.write("Dockerfile", format!("{start}\n# A comment\nRUN true\nRUN seq 1 3000; echo no such package; exit 7\nRUN true\n"));
    project.write(DEVCONTAINER, r#"{"build": {"dockerfile": "../Dockerfile"}}"#);
    sandbox(project.once_runners_number(1), "dockerfile: Dockerfile");
    assert_mentions(&project.refusal(&["run", "g", "-p", "true"]), &["plain has no --allow-build"]);
    sandbox(&project, "devcontainer: true");
    assert_mentions(text(&project.run("true", 1)["why"]), &["needs a build", "--allow-build"]);
    plain.kill();

    let _builder = fleet.runner("builder", &["--allow-build", "--allow-image", "hexfleet-test-*"]);
    project.runner_when("builder", |_| true);
    let failed = project.run("touch agent-ran", 1);
    assert_mentions(
        text(&failed["why"]),
        &["Dockerfile, line 6: RUN seq 1 3000", "3000\nno such package", "7"],
    );
    assert_mentions(text(&failed["explanation"]), &["could not start: the image's build failed"]);
    assert_eq!(
        (preparations(&failed), &failed["has_changes"]),
        (json!([["build failed"]]), &json!(false))
    );

    for other in
        ["ARG B=127.0.0.1:1/other\nFROM $B", &format!("{start}COPY --from=127.0.0.1:1/other / /")]
    {
        project.write("Dockerfile", other);
        assert_mentions(
            text(&project.run("", 1)["why"]),
            &["Dockerfile, line ", "does not allow the image 127.0.0.1:1/other"],
        );
    }
    for other in [
        json!({"image": "127.0.0.1:1/other"}),
        json!({"image": BUSYBOX, "features": {"127.0.0.1:1/other": {}}}),
    ] {
        project.write(DEVCONTAINER, other.to_string());
        assert_mentions(
            text(&project.run("", 1)["why"]),
            &["does not allow the image 127.0.0.1:1/other"],
        );
    }
}

/// Uploads the folder `name` of `project`'s home as the official tool would publish a feature.
fn publish(project: &Project, address: &str, name: &str) {
    project.sh(&format!("tar -cf ~/feature.tgz -C ~/{name} ."));
    let (layer, base) = (
        fs_err::read(project.home().join("feature.tgz")).unwrap(),
        format!("http://{address}/v2/features/{name}"),
    );
    block_on(async {
        let upload = async |media_type: &str, content: Vec<u8>| {
            let (digest, size) = (format!("sha256:{}", Hasher::of(&content)), content.len());
            let begun = http().post(format!("{base}/blobs/uploads/")).send().await.unwrap();
            let place = begun.headers()["location"].to_str().unwrap();
            http()
                .put(format!("{place}&digest={digest}"))
                .body(content)
                .send()
                .await
                .unwrap()
                .error_for_status()
                .unwrap();
            json!({ "mediaType": media_type, "digest": digest, "size": size })
        };
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": kind,
            "config": upload("application/vnd.devcontainers", b"{}".to_vec()).await,
            "layers": [upload("application/vnd.devcontainers.layer.v1+tar", layer).await],
        });
        let put = http().put(format!("{base}/manifests/1")).header("content-type", kind);
        put.body(manifest.to_string()).send().await.unwrap().error_for_status().unwrap();
    });
}

/// Serves what the registry at `address` has, but only for a token, as public registries do.
fn behind_token(address: String) -> Site {
    Site::with_headers(move |asked| {
        let path = asked.line.trim_start_matches("GET ");
        if path.starts_with("/token?service=features&scope=repository%3Afeatures%2F") {
            return (200, String::new(), br#"{"token": "granted"}"#.into());
        } else if asked.headers.get("authorization").is_none_or(|given| given != "Bearer granted") {
            let host = &asked.headers["host"];
            return (
                401,
                format!(
                    "WWW-Authenticate: Bearer realm=\"http://{host}/token\",service=\"features\"\r\n"
                ),
                Vec::new(),
            );
        }
        block_on(async {
            let answer = http()
                .get(format!("http://{address}{path}"))
                .header("accept", &asked.headers["accept"])
                .send()
                .await
                .unwrap();
            (answer.status().as_u16(), String::new(), answer.bytes().await.unwrap().into())
        })
    })
}

#[test]
fn a_dev_container_gets_its_features_variables_and_commands_and_nothing_of_the_host() {
    let _machine = shared_machine();
    let (mut fleet, images) = (Fleet::start(), Images::new());
    fleet.set("OF_THE_HOST", "private");
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--allow-build"]));
    let (_registry, address) = registry(&project);
    let front = behind_token(address.clone());
    let (host, log) = (format!("127.0.0.1:{}", front.port), "#!/bin/sh\nmkdir -p /opt/bin; echo");
    let tool = json!({
        "id": "tool",
        "options": { "version": { "default": "latest" }, "with-docs": { "default": false } },
        "dependsOn": { format!("{host}/features/z-base:1"): {} },
        "containerEnv": { "PATH": "/opt/bin:${PATH}" },
        "postCreateCommand": "echo feature >> ~/order",
        "privileged": true,
    });
    project.write("../tool/devcontainer-feature.json", tool.to_string());
    project.write("../tool/install.sh", format!("{log} tool $VERSION $WITH_DOCS >> /opt/log; printf '#!/bin/sh\\necho tool' > /opt/bin/tool; chmod +x /opt/bin/tool"));
    project.write("../z-base/devcontainer-feature.json", "{}");
    project.write("../z-base/install.sh", format!("{log} base $(id -u) $_REMOTE_USER >> /opt/log"));
    publish(&project, &address, "tool");
    publish(&project, &address, "z-base");
    project.write(
        ".devcontainer/own/devcontainer-feature.json",
        format!("{{\"installsAfter\": [\"{host}/features/tool\"], }}"),
    );
    project.write(".devcontainer/own/install.sh", format!("{log} \"own $GREETING\" >> /opt/log"));
    project.write(
        ".devcontainer/Dockerfile",
        images.based_on(BUSYBOX) + "ARG WORD\nENV BUILT=$WORD\nUSER 1000",
    );
    let marker = project.home().join("initialized");
    let definition = format!(
        r#"// The team's dev container
        {{
          "build": {{ "dockerfile": "Dockerfile", "args": {{ "WORD": "with-arg" }} }},
          "features": {{ "./own": {{ "greeting": "it's $(me)" }}, "{host}/features/tool:1": "2.0", }},
          "containerEnv": {{ "FOLDER": "${{containerWorkspaceFolder}}", "HOSTS": "${{localEnv:OF_THE_HOST:default}}" }},
          "remoteEnv": {{ "BOTH": "${{containerEnv:BUILT}} ${{containerEnv:FOLDER}}" }}, /* last */
          "postCreateCommand": {{ "a": "echo post >> ~/order", "b": ["true"] }},
          "onCreateCommand": ["sh", "-c", "echo on >> ~/order"],
          "initializeCommand": "touch {}", "mounts": ["source=/,target=/host,type=bind"], "forwardPorts": [80],
        }}"#,
        marker.display()
    );
    project.write(DEVCONTAINER, definition);
    sandbox(&project, "devcontainer: true, setup: [sh, -c, 'echo setup >> ~/order']");
    project.graph("a: {agent: {prompt: 'true'}, on: {done: b}}\nb: {agent: {prompt: '{{prompt}}'}, on: {done: end}}");

    let script = "cat /opt/log; tool; echo $BOTH $HOSTS $(cat ~/order); test ! -e /host";
    let status = project.run(script, 0);
    assert_eq!(
        status["result"],
        "base 0 1000\ntool 2.0 false\nown it's $(me)\ntool\nwith-arg /workspace default on feature post setup"
    );
    assert_eq!(preparations(&status), json!([["build miss", "setup ran"], []]));
    assert_mentions(
        &notes(&status),
        &["`initializeCommand`, `mounts`", "features/tool:1: left out", "`forwardPorts`"],
    );
    assert!(!marker.exists() && status["history"][1]["notes"] == json!([]));

    let requests = front.asked().len();
    assert_eq!(preparations(&project.run(script, 0))[0], json!(["build hit", "setup ran"]));
    assert_eq!(front.asked().len(), requests);

    project
        .write(".devcontainer/own/install.sh", "#!/bin/sh\necho unsupported distribution; exit 1");
    assert_mentions(
        text(&project.run("", 1)["why"]),
        &["the feature ./own", "unsupported distribution"],
    );
    project.write(
        DEVCONTAINER,
        format!("{{\"image\": \"{BUSYBOX}\",\n\"postCreateCommand\": \"echo broken; sudo true\"}}"),
    );
    assert_mentions(
        text(&project.run("", 1)["why"]),
        &[
            "`postCreateCommand` of .devcontainer/devcontainer.json, line 2",
            "broken",
            "without root",
        ],
    );
}

#[test]
fn a_dev_container_may_lie_behind_links_and_its_scripts_count_as_inputs() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--allow-build"]));
    sandbox(&project, "devcontainer: true, cache: true");
    let definition = json!({
        "build": {"dockerfile": "Dockerfile"},
        "features": {"./linked": {}},
        "postCreateCommand": "sh .devcontainer/post.sh",
    });
    project.write("shared/devcontainer.json", definition.to_string());
    project.write("shared/Dockerfile", images.based_on(BUSYBOX) + "COPY copied /");
    project.write("shared/copied", "copied\n");
    project.write("shared/post.sh", r#". "$(dirname "$0")/../lib.sh""#);
    project.write("feature/devcontainer-feature.json", "{}");
    project.sh("ln -s shared .devcontainer; ln -s ../feature shared/linked");
    let with = |install: &str, lib: &str| {
        project.write("feature/install.sh", format!("echo {install} > /feature"));
        project.write("lib.sh", format!("echo {lib} > ~/lib"));
        project.run("echo $(cat /copied /feature ~/lib)", 0)["result"].clone()
    };
    assert_eq!(
        [with("a", "1"), with("a", "2"), with("b", "2")],
        ["copied a 1", "copied a 2", "copied b 2"]
    );

    project.write("lib.sh", "cd /workspaces/app\r\n");
    let failed = project.run("", 1);
    assert_mentions(text(&failed["why"]), &["The repository is at /workspace,"]);
    assert_mentions(&notes(&failed), &["lib.sh has Windows line ends"]);
    project.write("feature/install.sh", "#!/bin/sh\r\n");
    assert_mentions(text(&project.run("", 1)["why"]), &["install.sh has Windows line ends"]);
}

#[test]
fn a_volume_that_would_hide_a_folder_of_the_project_is_refused() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &[]));
    let harmless = images.build("harmless", BUSYBOX, "VOLUME /workspace /workspaces/data");
    sandbox(&project, &format!("image: '{harmless}'"));
    assert_eq!(project.run("touch new", 0)["has_changes"], true);
    let hiding = images.build("hiding", BUSYBOX, "VOLUME /workspace/data");
    sandbox(&project, &format!("image: '{hiding}'"));
    assert_mentions(text(&project.run("true", 1)["why"]), &["`VOLUME /workspace/data`"]);
}

#[test]
fn a_run_says_that_it_leaves_a_dev_container_unused() {
    let _machine = shared_machine();
    let project = Project::new();
    project.write(DEVCONTAINER, "{}");
    let said = |keys: &str| {
        sandbox(&project, keys);
        project.hexfleet(&["run", "g", "-p", "true"]).exits(0).stderr()
    };
    assert_mentions(
        &said(""),
        &[".devcontainer/devcontainer.json, is not used", "`sandbox.devcontainer`"],
    );
    assert_mentions(&said("devcontainer: true"), &["not confined", "dev container"]);
    assert!(!said("devcontainer: false").contains("dev container"));
}

#[test]
fn the_selected_docker_context_is_followed() {
    let _machine = shared_machine();
    let project = Project::new();
    let run = "$HEXFLEET run g --executor docker --image hexfleet-test-busybox:1 -p true 2>&1 || echo refused";
    project.one_script().sh(&format!(
        "ln -s {} ~/linked.sock
         docker context create linked --docker host=unix://$HOME/linked.sock
         docker context create gone --docker host=unix://$HOME/gone.sock
         docker context create remote --docker host=ssh://build.invalid",
        docker_socket()
    ));
    let with = |selection: &str| project.sh(&format!("unset DOCKER_HOST; {selection}; {run}"));
    assert_mentions(&with("docker context use gone"), &["gone.sock", "refused"]);
    assert_mentions(&with("export DOCKER_CONTEXT=linked"), &["succeeded"]);
    assert_mentions(&with("export DOCKER_CONTEXT=remote"), &["on another machine", "refused"]);
    assert_mentions(&with("export DOCKER_CONTEXT=typo"), &["\"typo\" does not exist", "refused"]);
}

#[test]
fn a_repository_with_only_a_dev_container_goes_from_init_to_a_delivered_story() {
    let _machine = shared_machine();
    let says = |phrase: &str, text: &str| json!({ "match": phrase, "steps": [{ "text": text }] });
    let model = Model::start(&json!([
        says("built as it stands:", "THE-SPEC\nVERDICT: ready"),
        says("Gather what an engineer needs", "THE-CONTEXT"),
        says("Write the walkthrough", "THE-WALKTHROUGH"),
        { "match": "Review the diff below", "steps": [{ "shell": "git status --short; greet" }, block(&json!({ "findings": [] }))] },
        { "match": "story:\n# Greet", "steps": [{ "shell": "greet > greeting.txt" }, { "text": "Built." }] },
    ]));
    let (fleet, images) = (Fleet::start(), Images::new());
    // It has neither of the agents, nor git, nor certificates.
    let make = r#"printf '#!/bin/sh\nsed -n "s/^\t//p" Makefile | sh -e' > /usr/bin/make"#;
    let image = images.build("plain", BASE_IMAGE, &format!("RUN rm -r /usr/bin/git* /usr/lib/git-core /etc/ssl/certs && {make} && chmod +x /usr/bin/make"));
    let project = fleet.project();
    let install = r#"mkdir -p ~/.local/bin; printf '#!/bin/sh\necho hello' > ~/.local/bin/greet; chmod +x ~/.local/bin/greet"#;
    project
        .write(DEVCONTAINER, json!({ "image": image, "postCreateCommand": install }).to_string());
    project.write("Makefile", "test:\n\ttest ! -e greeting.txt || greet | cmp greeting.txt\n");
    project.write("../.config/hex/config.yaml", model.config());
    project.write(".hex/backlog/greet.md", "# Greet\nWrite the greeting down.\n");
    project.sh("$HEXFLEET init");
    project.with_origin();
    let mut runner = fleet.runner_command("only");
    runner
        .args(["--agents-image", AGENT_IMAGE, "--secret", "ANTHROPIC_API_KEY,CODEX_API_KEY"])
        .envs(Model::KEYS);
    let _runner = Fleet::ready(&mut runner);

    let ended = project.hexfleet(&["drive", "--all", "--json"]).exits(0).json();
    let story = &ended["stories"][0];
    assert_eq!(
        project.at_origin(&format!("show {}:greeting.txt", text(&story["delivered"]["branch"]))),
        "hello\n"
    );
    let status = project.status(text(&story["run_id"]));
    assert_mentions(&column(&status, "worker_kind").to_string(), &["claude", "codex"]);
    assert_eq!(preparations(&status)[0], json!(["setup hit"]));
    assert_mentions(
        &shown(&model.last_request("Review the diff below"), "tool_result"),
        &["?? greeting.txt", "hello"],
    );
}

#[test]
fn what_a_dev_container_installs_for_its_own_user_serves_the_sandboxs() {
    let _machine = shared_machine();
    let (fleet, images) = (Fleet::start(), Images::new());
    let (project, _runner) = (fleet.project(), fleet.runner("only", &["--allow-build"]));
    let install = "RUN echo dev:x:1000:1000::/home/dev:/bin/sh >> /etc/passwd; echo tools:x:999:dev >> /etc/group; \
        mkdir -p /home/dev/bin; echo 'echo works' > /home/dev/bin/tool; chmod +x /home/dev/bin/tool; chmod 700 /home/dev; \
        mkdir -m 770 /shared; chgrp 999 /shared\nENV PATH=/home/dev/bin:/bin\nCOPY notes.txt /\nUSER 1000";
    project.write("Dockerfile", format!("{}{install}", images.based_on(BUSYBOX)));
    project.write("api/install.sh", "cp api/list .git/hooks/x; cp api/list ~/installed");
    project.write("api/list", "one");
    let mut definition = json!({
        "build": { "dockerfile": "../Dockerfile", "context": ".." },
        "postCreateCommand": "cd /workspaces/${localWorkspaceFolderBasename} && sh api/install.sh",
    });
    project.write(DEVCONTAINER, definition.to_string());
    sandbox(&project, "devcontainer: true, cache: true");
    let script = "touch /shared/file && sh /home/dev/bin/tool && cat ~/installed";
    assert_eq!(project.run(script, 0)["result"], "works\none");

    project.write("api/list", "two");
    let feature = json!({ "containerEnv": { "PATH": "/feature:${containerEnv:PATH}" } });
    project.write(".devcontainer/f/devcontainer-feature.json", feature.to_string());
    project.write(
        ".devcontainer/f/install.sh",
        "#!/bin/sh\necho $_REMOTE_USER $_REMOTE_USER_HOME > /who",
    );
    definition["features"] = json!({ "./f": {} });
    project.write(DEVCONTAINER, definition.to_string());
    project.graph(&format!(
        "a: {{agent: {{prompt: 'echo edited > notes.txt'}}, on: {{done: b}}}}
         b: {{agent: {{prompt: 'cat /who; echo $PATH | cut -d: -f2,3; {script}'}}, on: {{done: end}}}}"
    ));
    let status = project.run("", 0);
    assert_eq!(status["result"], "dev /home/dev\n/feature:/home/dev/bin\nworks\ntwo");
    assert_mentions(&notes(&status), &["the changes to notes.txt are not tried"]);
}
