//! `ration top`: a live view of pods by node.

mod draw;
mod model;

use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ration_proto::v1::Pod;

use self::model::Model;
use crate::client::{Need, Server};
use crate::options::Filter;

const REFRESH: Duration = Duration::from_secs(1);

pub fn run(filter: &Filter, server: &Server) -> Result<()> {
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal; `ration get pods --watch` does not"
    );
    let mut client = server.connect(Need::Read)?;
    let request = filter.to_request(&client);
    let mut model = Model::default();
    model.update(client.list(request.clone()));
    if let Some(error) = model.error {
        anyhow::bail!(error);
    }

    // Fetching has a thread of its own, so that a slow server leaves the keys working.
    let (send, lists) = mpsc::sync_channel(1);
    let server = server.clone();
    std::thread::Builder::new().name("fetch".into()).spawn(move || {
        loop {
            std::thread::sleep(REFRESH);
            if send.send(client.list_again(&server, &request)).is_err() {
                return;
            }
        }
    })?;
    let outcome =
        ratatui::try_init().map_err(Into::into).and_then(|terminal| show(terminal, model, &lists));
    ratatui::restore();
    outcome
}

fn show(
    mut terminal: DefaultTerminal,
    mut model: Model,
    lists: &Receiver<Result<Vec<Pod>>>,
) -> Result<()> {
    loop {
        terminal.draw(|frame| draw::everything(frame, &mut model))?;
        loop {
            if let Ok(pods) = lists.try_recv() {
                break model.update(pods);
            }
            if event::poll(Duration::from_millis(100))? {
                match event::read()? {
                    Event::Key(key) if key.kind == KeyEventKind::Press && !model.press(key) => {
                        return Ok(());
                    }
                    _ => break,
                }
            }
        }
    }
}
