//! Runs the rules of a route.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::{HeaderMap, StatusCode, response};

use crate::actions::{Body, Configured, Message, Run, is_compressible};
use crate::compiler::{Compiler, Phase};
use crate::connection::Scope;
use crate::document::Document;
use crate::environment::{Bindings, Io};
use crate::request::Request;
use crate::rules::{Rule, Rules};
use crate::state::{LateHeader, Merge, State, Step};
use crate::value::{Eval, as_bool};
use crate::verdict::{Answer, Finish, Verdict};

const SOURCE_ACTIONS: [&str; 2] = ["restrict-ips", "set-vars"];

/// The documents of one route, ready to run in order. It holds the state of rate limits, and caches.
pub struct Policy {
    programs: Vec<Program>,
}

/// One compiled document.
struct Program {
    /// No other has it, so documents that share a [`State`] do not share variables.
    number: u64,
    origin: Arc<str>,
    reads_results: bool,
    rules: Rules,
}

impl Policy {
    /// The error names the rule, the cause and the remedy, and holds nothing of a Secret.
    pub fn compile(documents: &[Document], bindings: &dyn Bindings) -> Result<Self, String> {
        let programs = documents.iter().map(|document| {
            Program::new(document, bindings)
                .map_err(|error| format!("{}: {error}", document.origin))
        });
        Ok(Self {
            programs: programs.collect::<Result<_, _>>()?,
        })
    }

    /// The `on_tcp_connect` rules. It never answers `Respond`. One connection can carry requests for
    /// many routes, so the edge runs it for each request of an HTTP route.
    pub fn on_connect(&self, scope: Scope, state: &mut State) -> Verdict {
        match self.run_without_io(Phase::Connect, Run::new(scope, Message::Connection, state)) {
            Verdict::Respond(answer) => Verdict::Close(answer.reason),
            verdict => verdict,
        }
    }

    pub async fn on_request(
        &self,
        scope: Scope<'_>,
        request: &mut Request,
        state: &mut State,
        io: &mut dyn Io,
    ) -> Verdict {
        let mut run = Run::new(scope, Message::Request(request), state);
        for program in &self.programs {
            for rule in program.rules.of(Phase::Request) {
                let actions = match program.enter(rule, &mut run) {
                    Ok(actions) => actions,
                    Err(verdict) => return verdict,
                };
                for action in actions {
                    let result = match &action.body {
                        Body::WithIo(action) => action.run(&mut run, io).await,
                        _ => action.run_without_io(&mut run),
                    };
                    if let Some(verdict) = program.leave(rule, action, result, run.state) {
                        return verdict;
                    }
                }
            }
        }
        Verdict::Continue
    }

    /// It also runs on a response that the request phase made, and then adds only the headers that
    /// request actions left for it, such as those of CORS. A `custom-response` is the exception: as
    /// in ngrok, it goes through the response rules.
    pub fn on_response(
        &self,
        scope: Scope,
        request: &Request,
        response: &mut response::Parts,
        state: &mut State,
    ) -> Finish {
        let late = std::mem::take(&mut state.memory.response_headers);
        add_late_headers(&late, response.status, &mut response.headers);
        let mut verdict = Verdict::Continue;
        if !state.memory.skips_response_rules {
            let run = Run::new(scope, Message::Response(request, response), state);
            verdict = self.run_without_io(Phase::Response, run);
        }
        let mut encoding = state.memory.encoding.take();
        if let Verdict::Respond(answer) = &mut verdict {
            add_late_headers(
                &late,
                answer.response.status(),
                answer.response.headers_mut(),
            );
            encoding = None;
        }
        // A later action may have changed the headers.
        let encoding = encoding.filter(|_| is_compressible(request, response));
        Finish { verdict, encoding }
    }

    /// Whether the `restrict-ips` actions admit the client. Only they and `set-vars` run, so it
    /// has no effect, and the edge may ask again about a request that is being served.
    pub fn admits_source(&self, scope: Scope, request: &Request) -> bool {
        let mut state = State::default();
        let has = |rule: &Rule, names: &[&str]| {
            rule.actions
                .iter()
                .any(|action| names.contains(&action.name))
        };
        let phases = [Phase::Connect, Phase::Request];
        for program in &self.programs {
            let rules = || {
                phases.iter().flat_map(|phase| {
                    program
                        .rules
                        .of(*phase)
                        .iter()
                        .map(move |rule| (phase, rule))
                })
            };
            if !rules().any(|(_, rule)| has(rule, &["restrict-ips"])) {
                continue;
            }
            for (phase, rule) in rules().filter(|(_, rule)| has(rule, &SOURCE_ACTIONS)) {
                let message = if *phase == Phase::Connect {
                    Message::Connection
                } else {
                    Message::Served(request)
                };
                let mut run = Run::new(scope, message, &mut state);
                let Ok(actions) = program.enter(rule, &mut run) else {
                    return false;
                };
                for action in actions
                    .iter()
                    .filter(|action| SOURCE_ACTIONS.contains(&action.name))
                {
                    if !matches!(action.run_without_io(&mut run), Ok(Verdict::Continue)) {
                        return false;
                    }
                }
            }
        }
        true
    }

    fn run_without_io(&self, phase: Phase, mut run: Run) -> Verdict {
        for program in &self.programs {
            for rule in program.rules.of(phase) {
                let actions = match program.enter(rule, &mut run) {
                    Ok(actions) => actions,
                    Err(verdict) => return verdict,
                };
                for action in actions {
                    let result = action.run_without_io(&mut run);
                    if let Some(verdict) = program.leave(rule, action, result, run.state) {
                        return verdict;
                    }
                }
            }
        }
        Verdict::Continue
    }
}

impl Program {
    fn new(document: &Document, bindings: &dyn Bindings) -> Result<Self, String> {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        let value = serde_json::from_str(&document.rules)
            .map_err(|error| format!("the rules are not JSON: {error}"))?;
        let mut compiler = Compiler::new(document.dialect, "", Some(bindings));
        let rules = Rules::read(&value, &mut compiler)
            .map_err(|errors| errors.first().map(ToString::to_string).unwrap_or_default())?;
        Ok(Self {
            number: NUMBER.fetch_add(1, Ordering::Relaxed),
            origin: document.origin.clone(),
            reads_results: compiler.reads_results,
            rules,
        })
    }

    /// The actions to run, which are none unless every expression holds.
    fn enter<'a>(&self, rule: &'a Rule, run: &mut Run) -> Result<&'a [Configured], Verdict> {
        (run.document, run.records) = (self.number, self.reads_results);
        for (index, condition) in rule.conditions.iter().enumerate() {
            let holds = condition
                .eval(&run.facts())
                .and_then(|value| as_bool(&value));
            let fail = |error: String| {
                self.fail(rule, &format!("expressions[{index}]"), &error, run.state)
            };
            if !holds.map_err(fail)? {
                self.trace(rule, run.state, || {
                    format!("skipped: expressions[{index}] is false")
                });
                return Ok(&[]);
            }
        }
        Ok(&rule.actions)
    }

    /// The verdict, if the action ends the phase.
    fn leave(
        &self,
        rule: &Rule,
        action: &Configured,
        result: Eval<Verdict>,
        state: &mut State,
    ) -> Option<Verdict> {
        let name = action.name;
        let verdict = match result {
            Ok(verdict) => verdict,
            Err(error) => return Some(self.fail(rule, name, &error, state)),
        };
        self.trace(rule, state, || match &verdict {
            Verdict::Continue => format!("{name} continues"),
            Verdict::Respond(answer) => {
                format!(
                    "{name} answers {} ({})",
                    answer.response.status().as_u16(),
                    answer.reason
                )
            }
            Verdict::Close(_) => format!("{name} closes the connection"),
            Verdict::Forward(host) => format!("{name} hands over to {host}"),
        });
        match &verdict {
            Verdict::Continue => return None,
            Verdict::Respond(_) => state.memory.skips_response_rules = name != "custom-response",
            Verdict::Close(_) | Verdict::Forward(_) => {}
        }
        Some(verdict)
    }

    /// What cannot be evaluated might have been a guard, so it denies.
    fn fail(&self, rule: &Rule, what: &str, error: &str, state: &mut State) -> Verdict {
        self.trace(rule, state, || {
            format!("denies, because {what} failed: {error}")
        });
        state.memory.skips_response_rules = true;
        let detail = format!("{}: {}: {what}: {error}", self.origin, rule.label);
        Answer::refusal(StatusCode::FORBIDDEN, "PolicyError")
            .detail(detail)
            .into()
    }

    /// A rule has one step, which lists what each of its actions did.
    fn trace(&self, rule: &Rule, state: &mut State, outcome: impl FnOnce() -> String) {
        let Some(trace) = &mut state.trace else {
            return;
        };
        let rule = format!("{}: {}", self.origin, rule.label);
        match trace.last_mut() {
            Some(step) if step.rule == rule => step.outcome.extend(["; ", &outcome()]),
            _ => trace.push(Step {
                rule,
                outcome: outcome(),
            }),
        }
    }
}

fn add_late_headers(late: &[LateHeader], status: StatusCode, headers: &mut HeaderMap) {
    for LateHeader { name, value, merge } in late {
        match merge {
            Merge::Replace => _ = headers.try_insert(name, value.clone()),
            Merge::AppendUnlessError if status.as_u16() >= 400 => {}
            Merge::Append | Merge::AppendUnlessError => _ = headers.try_append(name, value.clone()),
        }
    }
}
