//! What a check reports.

use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It could not be checked.
    Skip,
    /// Traffic flows, but slowly or at some risk.
    Warn,
    /// Some traffic cannot flow.
    Fail,
}

/// One check's findings.
pub struct Check<'a> {
    pub name: &'static str,
    pub findings: &'a mut Vec<Finding>,
}

impl Check<'_> {
    pub fn ok(&mut self, message: impl Into<String>) {
        self.add(Level::Ok, message.into(), None);
    }

    /// Reports success, unless this check has already reported something.
    pub fn otherwise_ok(&mut self, message: impl Into<String>) {
        if self
            .findings
            .last()
            .is_none_or(|last| last.check != self.name)
        {
            self.ok(message);
        }
    }

    pub fn skip(&mut self, message: impl Into<String>) {
        self.add(Level::Skip, message.into(), None);
    }

    pub fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Warn, message.into(), Some(fix.into()));
    }

    pub fn fail(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Fail, message.into(), Some(fix.into()));
    }

    fn add(&mut self, level: Level, message: String, fix: Option<String>) {
        self.findings.push(Finding {
            check: self.name,
            level,
            message,
            fix,
        });
    }
}
