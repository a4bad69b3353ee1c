//! Comparing the store with the model, and taking from the store what no promise settles.

use super::*;

impl World {
    pub(super) fn compare(&mut self) {
        let store = self.store();
        self.plain.run_timers();
        // Counting runs a queue's timers, and a lease that ends there can free messages elsewhere.
        QUEUES.iter().chain(&QUEUES).for_each(|queue| _ = store.stats(queue).unwrap());
        self.learn_the_ids_of_copies(&store);
        self.learn_what_is_not_promised(&store);
        self.learn_turns(&store);
        for queue in QUEUES {
            let mut expected = Stats::default();
            for item in self.plain.items.iter().filter(|item| item.queue == queue) {
                match item.state {
                    _ if self.plain.is_behind(item) => expected.behind += 1,
                    State::Ready => expected.ready += 1,
                    State::Claimed { .. } => expected.claimed += 1,
                    State::Delayed { .. } => {
                        expected.delayed += 1;
                        expected.retrying += u64::from(item.was_claimed);
                    }
                }
            }
            let stats = store.stats(queue).unwrap();
            assert_eq!(stats, expected, "the counts of {queue}");
            assert_eq!(stats.totals, Some(self.plain.rules(queue).totals), "the totals of {queue}");
            (stats.behind > 0).then(|| self.note("behind"));
        }
        self.compare_a_peek(&store);
        assert!(store.queues().unwrap().iter().eq(self.plain.rules.keys()));
        assert_eq!(store.tables().unwrap().len(), usize::from(!self.plain.rows.is_empty()));
        let claimed =
            self.plain.items.iter().filter(|item| matches!(item.state, State::Claimed { .. }));
        assert_eq!(store.claims().unwrap().len(), claimed.count());
    }

    fn compare_a_peek(&mut self, store: &Store) {
        let (queue, conditions, page) =
            (self.pick(&QUEUES), self.conditions(), self.rng.usize(1..20));
        if let Err(kind) = self.plain.check_id(&[queue], &conditions, false) {
            let refusal = store.peek(queue, &filter(&conditions), None, page).map(drop);
            return self.check("peek", refusal, Err(kind));
        }
        let mut listed = peek_all(store, queue, &filter(&conditions), page);
        let mut expected = self.plain.listing(queue, &conditions);
        if self.plain.has_groups(queue) {
            // Past the ready, only the order within each group is promised.
            let ready =
                expected.iter().filter(|&&at| self.plain.is_ready(&self.plain.items[at])).count();
            listed[ready..].sort_by_key(|message| message.group.clone());
            expected[ready..].sort_by_key(|&at| &self.plain.items[at].group);
        }
        self.assert_same(&listed, &expected);
    }

    fn learn_the_ids_of_copies(&mut self, store: &Store) {
        while let Some(at) = self.plain.items.iter().position(|item| item.is_unnamed) {
            let Item { queue, body, .. } = &self.plain.items[at];
            let is_new = |it: &Message| {
                *it.body == **body && self.plain.items.iter().all(|known| known.id != it.id)
            };
            let copy = peek_all(store, queue, &Filter::new(), 1000).into_iter().find(is_new);
            (self.plain.items[at].id, self.plain.items[at].is_unnamed) =
                (copy.expect("a copy").id, false);
            self.note("copy");
        }
    }

    /// Takes from the store the order of the ready where there are groups, if it keeps the promises.
    fn learn_turns(&mut self, store: &Store) {
        for queue in
            QUEUES.into_iter().filter(|queue| self.plain.has_groups(queue)).collect::<Vec<_>>()
        {
            let mut line: Vec<Item> = Vec::new();
            for message in peek_all(store, queue, &Filter::new(), 1000) {
                let at = self
                    .plain
                    .items
                    .iter()
                    .position(|item| item.id == message.id)
                    .expect("a known message");
                self.plain.items[at].turn = self.plain.next();
                line.extend(
                    Some(&self.plain.items[at]).filter(|item| self.plain.is_ready(item)).cloned(),
                );
            }
            for (at, item) in line.iter().enumerate() {
                let has_waited = self.were_behind.contains(&(item.id, item.order));
                has_waited.then(|| self.note("turn"));
                for later in line[at + 1..].iter().filter(|later| later.priority == item.priority) {
                    let are_ungrouped = item.group.is_none() && later.group.is_none();
                    assert!(!are_ungrouped || item.order < later.order, "{item:?} is out of order");
                    // One that was ready may have gone behind, and come back, within the one step.
                    let was_in_line =
                        later.group.is_none() && self.were_ready.contains(&(later.id, later.order));
                    assert!(!(has_waited && was_in_line), "{item:?} has not waited for its turn");
                }
            }
        }
        let those = |test: fn(&Plain, &Item) -> bool| {
            self.plain
                .items
                .iter()
                .filter(|item| test(&self.plain, item))
                .map(|item| (item.id, item.order))
                .collect()
        };
        (self.were_ready, self.were_behind) = (those(Plain::is_ready), those(Plain::is_behind));
    }

    /// Takes from the store the jitter of backoffs, and the order of messages that died together.
    fn learn_what_is_not_promised(&mut self, store: &Store) {
        let is_vague = |item: &Item| matches!(item.state, State::Delayed { earliest, latest } if earliest < latest);
        if self.plain.just_dead_lettered.is_empty() && !self.plain.items.iter().any(is_vague) {
            return;
        }
        for message in QUEUES.iter().flat_map(|queue| peek_all(store, queue, &Filter::new(), 1000))
        {
            let order = self.plain.next();
            let item = self
                .plain
                .items
                .iter_mut()
                .find(|item| item.id == message.id)
                .expect("a known message");
            if let (State::Delayed { earliest, latest }, Some(due)) =
                (&mut item.state, message.due_at)
            {
                let due = due.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
                assert!(
                    (*earliest..=*latest).contains(&due),
                    "{due} is not in {earliest}..={latest}"
                );
                (*earliest, *latest) = (due, due);
            }
            if self.plain.just_dead_lettered.remove(&message.id) {
                item.order = order;
                self.note("dead");
            }
        }
    }

    #[track_caller]
    pub(super) fn assert_same(&self, messages: &[Message], expected: &[usize]) {
        let expected = expected.iter().map(|&at| &self.plain.items[at]);
        let real: Vec<_> =
            messages.iter().map(|m| (m.id, &m.queue, m.attempt, m.priority)).collect();
        let plain: Vec<_> =
            expected.clone().map(|i| (i.id, &i.queue, i.failures + 1, i.priority)).collect();
        assert_eq!(real, plain);
        for (message, item) in messages.iter().zip(expected) {
            let mut tags = message.tags.clone();
            tags.entry("lq.reason".into()).and_modify(String::clear);
            assert_eq!((tags, &message.group), (item.tags.clone(), &item.group));
            assert_eq!(message.failures.len(), item.history);
            assert!(*message.body == *item.body, "the body of {} differs", item.id);
        }
    }
}

pub fn filter(conditions: &Conditions) -> Filter {
    let mut filter = Filter::new();
    conditions.exact.iter().for_each(|(key, value)| _ = filter.matching(key, value));
    conditions.prefixes.iter().for_each(|(key, value)| _ = filter.prefix(key, value));
    conditions.id.map(|id| filter.id(id));
    filter
}

fn peek_all(store: &Store, queue: &str, filter: &Filter, page_size: usize) -> Vec<Message> {
    let mut page = store.peek(queue, filter, None, page_size).unwrap();
    let mut messages = std::mem::take(&mut page.messages);
    while let Some(next) = page.next {
        page =
            store.peek(queue, filter, Some(next.to_string().parse().unwrap()), page_size).unwrap();
        assert!((1..=page_size).contains(&page.messages.len()));
        messages.append(&mut page.messages);
    }
    messages
}
