use super::*;
use crate::attempt::testing::intent;
use crate::environment::SetupStep;
use crate::environment::settings::METADATA_LABEL;

fn parse(text: &str) -> Result<DevContainerFile, End> {
    let intent = Intent {
        prefix: "app/".to_owned(),
        repository: Some("host/team/repo".to_owned()),
        ..intent()
    };
    DevContainerFile::parse(
        "app/.devcontainer/devcontainer.json".into(),
        text.to_owned(),
        Variables::of(&intent),
    )
}

fn applied(text: &str, label: &str) -> Result<Environment, End> {
    let mut environment = Environment::plain(&intent());
    parse(text)?
        .apply(&[(METADATA_LABEL.to_owned(), label.to_owned())].into(), &mut environment)?;
    Ok(environment)
}

#[test]
fn a_build_is_found_from_the_files_own_folder() {
    let text = r#"// For VS Code
        { "build": { "dockerfile": "Dockerfile", /* up */ "context": "../..", "target": "dev",
          "args": { "V": 3.12, "NAME": "${localWorkspaceFolderBasename}-${localEnv:X:none}", }, }, }"#;
    let args = [("NAME", "app-none"), ("V", "3.12")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let recipe = Recipe {
        args: args.into(),
        target: Some("dev".to_owned()),
        ..Recipe::of("app/.devcontainer/Dockerfile".into(), "".into())
    };
    assert_eq!(parse(text).unwrap().base, Base::Dockerfile(recipe));

    let older =
        parse(r#"{"dockerFile": "../Dockerfile", "context": "${localWorkspaceFolder}"}"#).unwrap();
    assert_eq!(older.base, Base::Dockerfile(Recipe::of("app/Dockerfile".into(), "app".into())));
}

#[test]
fn variables_and_commands_are_merged_with_the_images() {
    let label = r#"[{"id": "./tool", "postCreateCommand": "tool init", "containerEnv": {"A": "image", "B": "image"}}]"#;
    let text = r#"{"image": "debian",
        "containerEnv": {"A": "${containerWorkspaceFolder}", "PATH": "/opt/bin:${PATH}", "N": 1},
        "remoteEnv": {"PATH": "${containerEnv:PATH}:/more", "C": "${containerEnv:OTHER:x}", "D": null},
        "postCreateCommand": {"one": ["make", "a"], "two": "echo ${containerEnv:A} ${HOME}"},
        "onCreateCommand": ["first"], "updateContentCommand": ""}"#;
    let Environment { variables, setup, notes, .. } = applied(text, label).unwrap();
    let variables = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
    assert_eq!(
        variables,
        [
            "A=/workspace/app",
            "B=image",
            "C=${containerEnv:OTHER:x}",
            "N=1",
            "PATH=/opt/bin:${containerEnv:PATH}:/more"
        ]
    );
    let told = |SetupStep { called, commands }: &SetupStep| format!("{called}: {commands:?}");
    assert_eq!(
        Vec::from_iter(setup.iter().map(told)),
        [
            r#"`onCreateCommand` of app/.devcontainer/devcontainer.json, line 5: [["first"]]"#,
            r#"`postCreateCommand` of the feature ./tool: [["/bin/sh", "-c", "tool init"]]"#,
            r#"`postCreateCommand` of app/.devcontainer/devcontainer.json, line 4: [["make", "a"], ["/bin/sh", "-c", "echo ${A-} ${HOME}"]]"#,
        ]
    );
    assert_eq!(notes, [""; 0]);
}

#[test]
fn all_that_is_left_out_is_named() {
    let text = r#"{"name": "x", "image": "debian", "initializeCommand": "rm -r ${localEnv:HOME}", "privileged": true,
        "mounts": ["a"], "runArgs": ["--net=host"], "capAdd": [], "forwardPorts": [80], "postStartCommand": "serve",
        "remoteEnv": {"TOKEN": "${localEnv:TOKEN}", "CLAUDE_CONFIG_DIR": "/home/node/.claude"}, "customizations": {"a": 1}}"#;
    let environment = applied(
        text,
        r#"{"id": "dind", "privileged": true, "entrypoint": "x", "remoteUser": "y"}"#,
    )
    .unwrap();
    let notes = environment.notes.join("\n").replace("app/.devcontainer/devcontainer.json", "FILE");
    let expected = "\
        the feature dind: left out, since that would reach the runner's machine: `privileged`\n\
        the feature dind: not supported, and left out: `entrypoint`\n\
        FILE: left out, since that would reach the runner's machine: `initializeCommand`, `mounts`, `privileged`, `runArgs`\n\
        FILE: not supported, and left out: `forwardPorts`, `postStartCommand`\n\
        FILE: these variables cannot be set in a sandbox, and are left out: `CLAUDE_CONFIG_DIR`\n\
        FILE: `localEnv` gives nothing for `TOKEN`; give a default, or use `sandbox.env` or `sandbox.secrets`";
    assert_eq!(notes, expected);
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    for (text, said) in [
        ("{\n\"image\": \"a\n}", "line 2: "),
        ("[]", "must hold one JSON object"),
        ("", "must hold one JSON object"),
        ("{}", "has neither `image` nor `build.dockerfile`"),
        ("{\n// \"image\": 1\n\"image\": 1}", "line 3: `image` is wrong"),
        (
            "{\"image\": \"a\",\n\"onCreateCommand\": 1}",
            "line 2: `onCreateCommand` is wrong: it must be a string",
        ),
        ("{\"dockerComposeFile\": \"a.yml\"}", "`sandbox.services`"),
        ("{\"build\": {\"dockerfile\": \"../../../x\"}}", "leads out of the repository"),
        (
            "{\"build\": {\"dockerfile\": \"x\", \"context\": \"/etc\"}}",
            "leads out of the repository",
        ),
    ] {
        let Err(End::CouldNotStart { reason }) = applied(text, "") else {
            panic!("{text} is taken")
        };
        assert!(reason.contains(said), "{reason}");
    }
}
