//! For a reader that changes other objects as it goes, and so must stop at the first error.

use serde_json::Value;

use super::{Field, FieldError};

impl<'a> Field<'a> {
    /// Unlike [`Self::text`], it takes no number or boolean, and does not trim.
    pub fn string(&self) -> Result<Option<&'a str>, FieldError> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(self.error("is not a string; put it in quotes")),
        }
    }

    pub fn list(&self) -> Result<Vec<Self>, FieldError> {
        match self.value {
            Value::Null | Value::Array(_) => Ok(self.items(usize::MAX)),
            _ => Err(self.error("is not a list; start each entry with \"- \"")),
        }
    }

    /// Checks that this is absent, or an object with no other fields than `known`.
    pub fn only(&self, known: &[&str]) -> Result<(), FieldError> {
        self.closed(known);
        self.take_errors().into_iter().next().map_or(Ok(()), Err)
    }

    /// Puts this field's path before that of an error that was found inside its value.
    pub fn within(&self, mut error: FieldError) -> FieldError {
        let parts = [self.path.as_str(), &error.path];
        let parts: Vec<_> = parts.into_iter().filter(|it| !it.is_empty()).collect();
        error.path = parts.join(".");
        error
    }
}
