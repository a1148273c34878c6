//! Chooses an ACP session's model, effort and mode among those that its agent offers.

use agent_client_protocol_schema::v1::{
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory as Category,
    SessionConfigSelect, SessionConfigSelectOption, SessionConfigSelectOptions, SessionModeId,
    SessionModeState,
};
use hexfleet_kernel::text;

/// What agents call the mode in which they ask before every tool, from the plainest name on.
const ASKING_MODES: [&str; 4] = ["always-ask", "ask", "approve", "default"];

pub(super) struct Wanted {
    pub(super) model: Option<String>,
    pub(super) effort: Option<String>,
    /// The run forbids some calls, so the agent should not approve them itself.
    pub(super) must_ask: bool,
}

pub(super) enum Setting {
    /// The ids of an option and of its value.
    Option(String, String),
    Mode(SessionModeId),
}

/// What to set, and the session's model then. An error says what the agent does not offer.
pub(super) fn choose(
    wanted: &Wanted,
    options: &[SessionConfigOption],
    modes: Option<&SessionModeState>,
) -> Result<(Vec<Setting>, Option<String>), String> {
    let mut settings = Vec::new();
    for (key, category, value) in [
        ("model", Category::Model, &wanted.model),
        ("effort", Category::ThoughtLevel, &wanted.effort),
    ] {
        let Some(value) = value else { continue };
        let Some((id, select)) = select_of(options, &category) else {
            return Err(format!(
                "it lets no client choose its {key}; remove `{key}`, and set that in the agent's own config"
            ));
        };
        let Some(choice) =
            choices(select).find(|choice| *choice.value.0 == **value || choice.name == *value)
        else {
            let help = text::suggestion(value, choices(select).map(|choice| &*choice.value.0));
            return Err(format!("it offers no {key} `{value}`; {}", help.unwrap_or_default()));
        };
        if choice.value != select.current_value {
            settings.push(Setting::Option(id, choice.value.to_string()));
        }
    }
    if wanted.must_ask {
        settings.extend(asking_mode(options, modes));
    }
    let current =
        select_of(options, &Category::Model).map(|(_, select)| select.current_value.to_string());
    Ok((settings, wanted.model.clone().or(current)))
}

/// Some agents call a mode "ask" in which they only answer questions. Its description tells.
fn asking_mode(
    options: &[SessionConfigOption],
    modes: Option<&SessionModeState>,
) -> Option<Setting> {
    let pick = |offered: &[(&str, &Option<String>)]| {
        let asks = |name: &&str| {
            offered.iter().any(|(id, description)| {
                let about = description.as_deref().unwrap_or_default().to_lowercase();
                id == name
                    && (*id != "ask"
                        || ["approv", "permission", "confirm"]
                            .iter()
                            .any(|word| about.contains(word)))
            })
        };
        ASKING_MODES.into_iter().find(asks)
    };
    if let Some((id, select)) = select_of(options, &Category::Mode) {
        let mode = pick(&Vec::from_iter(
            choices(select).map(|choice| (&*choice.value.0, &choice.description)),
        ))?;
        return (*select.current_value.0 != *mode).then(|| Setting::Option(id, mode.to_owned()));
    }
    let modes = modes?;
    let mode = pick(&Vec::from_iter(
        modes.available_modes.iter().map(|mode| (&*mode.id.0, &mode.description)),
    ))?;
    (*modes.current_mode_id.0 != *mode).then(|| Setting::Mode(SessionModeId::new(mode)))
}

fn select_of<'a>(
    options: &'a [SessionConfigOption],
    category: &Category,
) -> Option<(String, &'a SessionConfigSelect)> {
    options.iter().find_map(|option| match &option.kind {
        SessionConfigKind::Select(select) if option.category.as_ref() == Some(category) => {
            Some((option.id.to_string(), select))
        }
        _ => None,
    })
}

fn choices(select: &SessionConfigSelect) -> impl Iterator<Item = &SessionConfigSelectOption> {
    let all: Vec<_> = match &select.options {
        SessionConfigSelectOptions::Ungrouped(all) => all.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    };
    all.into_iter()
}
