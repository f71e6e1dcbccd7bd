//! An agent's policy goes in, and the scanner for its data classes comes out.

use egress_content::scan::{ClassError, DataClass, Pattern, Scanner};
use egress_policy::{Agent, DataKind, Recognizer};

pub fn for_agent(agent: &Agent) -> Result<Scanner, ClassError> {
    for_classes(agent.data_classes())
}

pub fn for_classes(classes: &[egress_policy::DataClass]) -> Result<Scanner, ClassError> {
    Scanner::new(classes.iter().map(|class| DataClass {
        name: class.name.clone(),
        pattern: match &class.recognizer {
            Recognizer::Kind(DataKind::Email) => Pattern::Email,
            Recognizer::Kind(DataKind::Phone) => Pattern::Phone,
            Recognizer::Kind(DataKind::Card) => Pattern::Card,
            Recognizer::Kind(DataKind::Iban) => Pattern::Iban,
            Recognizer::Regex(regex) => Pattern::Regex(regex.clone()),
        },
        only_shown: !class.shown_by.is_empty(),
    }))
}
