//! The pieces that the page is made of. `maud` escapes whatever is placed in them.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use maud::{Markup, html};

use crate::inert;

/// The lines of one cell of a table.
pub(super) struct Cell(pub(super) Vec<String>);

impl From<String> for Cell {
    fn from(line: String) -> Self {
        Self(vec![line])
    }
}

/// A number with its thousands marked.
pub(super) struct Count(pub(super) u64);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ ..1000 => write!(f, "{small}"),
            large => write!(f, "{},{:03}", Count(large / 1000), large % 1000),
        }
    }
}

pub(super) fn utc(second: u64, format: &str) -> String {
    Timestamp::from_second(second.cast_signed()).unwrap_or(Timestamp::MAX).strftime(format).to_string()
}

pub(super) fn minute(second: u64) -> String {
    utc(second, "%F %R")
}

/// `columns` gives each column's heading and class.
pub(super) fn table<const N: usize>(
    title: &str,
    columns: [(&str, &str); N],
    rows: impl Iterator<Item = [impl Into<Cell>; N]>,
) -> Markup {
    let mut rows = rows.peekable();
    html! {
        h2 { (title) }
        @if rows.peek().is_none() {
            (nothing())
        } @else {
            div.table { table {
                tr { @for (heading, class) in columns { th class=(class) { (heading) } } }
                @for row in rows {
                    tr { @for (cell, (_, class)) in row.into_iter().zip(columns) {
                        td class=(class) { @for (n, line) in cell.into().0.iter().enumerate() {
                            @if n > 0 { br; }
                            (inert(line))
                        } }
                    } }
                }
            } }
        }
    }
}

pub(super) fn note(count: u64, what: &str) -> Markup {
    html! { @if count > 0 { p.note { (what) ": " (Count(count)) "." } } }
}

pub(super) fn nothing() -> Markup {
    html! { p.note { "Nothing on record." } }
}
