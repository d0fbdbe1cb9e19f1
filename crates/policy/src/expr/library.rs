//! Calls the `cel` crate's own operators and functions, one at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr};
use cel::{Context, Env, ExecutionError, IdedExpr, extensions};
use jiff::Timestamp;

use crate::value::{Eval, Type, Value};

const ARGUMENTS: [&str; 4] = ["a", "b", "c", "d"];

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    extensions::strings(&mut env).expect("the extension's names are free");
    extensions::lists(&mut env).expect("the extension's names are free");
    Context::with_env(Arc::new(env))
});

/// A call whose arguments are given later. A method's receiver is the first.
pub struct Call {
    name: &'static str,
    tree: IdedExpr,
}

impl Call {
    pub fn new(name: &'static str, is_method: bool, count: usize) -> Self {
        let node = |expr| IdedExpr { id: 0, expr };
        let mut args = ARGUMENTS
            .iter()
            .take(count)
            .map(|name| node(Expr::Ident((*name).to_owned())));
        let target = is_method.then(|| args.next().map(Box::new)).flatten();
        let call = CallExpr {
            func_name: name.to_owned(),
            target,
            args: args.collect(),
        };
        Self {
            name,
            tree: node(Expr::Call(call)),
        }
    }

    pub fn run(&self, arguments: &[Value]) -> Eval {
        let result = catch_unwind(AssertUnwindSafe(|| {
            let mut context = ROOT.new_inner_scope();
            for (name, value) in ARGUMENTS.iter().zip(arguments) {
                context.add_variable_from_value(*name, value.clone());
            }
            Value::resolve(&self.tree, &context)
        }));
        // The crate's own messages quote values.
        let cause = match result {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(ExecutionError::Overflow(..))) => "overflows".to_owned(),
            Ok(Err(ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_))) => {
                "divides by zero".to_owned()
            }
            _ => {
                let types: Vec<_> = arguments
                    .iter()
                    .map(|value| Type::of(value).name())
                    .collect();
                format!("cannot use what it was given: {}", types.join(" and "))
            }
        };
        Err(format!("`{}` {cause}", self.name.trim_matches('_')))
    }
}

pub fn timestamp(time: Timestamp) -> Eval {
    Call::new("timestamp", false, 1).run(&[time.to_string().into()])
}

pub fn duration(seconds: i64) -> Eval {
    Call::new("duration", false, 1).run(&[format!("{seconds}s").into()])
}
