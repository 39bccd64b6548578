// Config entries. They are edited as JSON, so every field is there to be kept.

import { call, escapeName } from '../api.js';
import { attempt, confirm } from '../dialog.js';
import { h } from '../dom.js';
import { Editor } from '../editor.js';
import { heading, href, link, loading, nothing, table, tabs } from '../parts.js';
import { historyLink } from './changes.js';
import { deleteButton, menu, newLink, parseJSON, pretty, slot } from './fields.js';

const pollEvery = 5000;

/** For each kind: the resource that guards writing, what a new entry starts as, and an entry in a few words. */
const kinds = new Map(Object.entries({
  'service-defaults': { guard: 'service', example: { Protocol: 'http' }, summary: (e) => e.Protocol },
  'service-router': {
    guard: 'service', example: { Routes: [{ Match: { HTTP: { PathPrefix: '/admin' } }, Destination: { Service: '' } }] },
    summary: (e) => e.Routes?.map((route) => `to ${route.Destination?.ServiceSubset ?? route.Destination?.Service ?? e.Name}`).join(', '),
  },
  'service-splitter': {
    guard: 'service', example: { Splits: [{ Weight: 90, ServiceSubset: 'v1' }, { Weight: 10, ServiceSubset: 'v2' }] },
    summary: (e) => e.Splits?.map((split) => `${split.Weight}% ${split.ServiceSubset ?? split.Service ?? e.Name}`).join(', '),
  },
  'service-resolver': {
    guard: 'service', example: { Subsets: { v1: { Filter: 'Service.Meta.version == v1' } } },
    summary: (e) => [e.Subsets && `subsets ${Object.keys(e.Subsets).join(', ')}`, e.Redirect && 'redirect', e.Failover && 'failover'].filter(Boolean).join('; '),
  },
  'service-intentions': {
    guard: 'intention', example: { Sources: [{ Name: '', Action: 'allow' }] },
    summary: (e) => e.Sources?.map((source) => `${source.Action ?? 'by request'} ${source.Name}`).join(', '),
  },
  'ingress-gateway': {
    guard: 'mesh', example: { Listeners: [{ Port: 8080, Protocol: 'http', Services: [{ Name: '' }] }] },
    summary: (e) => e.Listeners?.map((listener) => `${listener.Protocol} on ${listener.Port}`).join(', '),
  },
  'terminating-gateway': { guard: 'mesh', example: { Services: [{ Name: '' }] }, summary: (e) => e.Services?.map((service) => service.Name).join(', ') },
  'proxy-defaults': { guard: 'mesh', example: { Name: 'global', Config: { protocol: 'http' } }, summary: (e) => e.Config?.protocol },
  mesh: { guard: 'mesh', example: { Name: 'mesh', TLS: { Incoming: { TLSMinVersion: 'TLSv1_2' } } }, summary: () => '' },
}));

/** @type {(kind: string) => boolean} */
export const isEntryKind = (kind) => kinds.has(kind);

/** @type {(page: import('../page.js').Page, kind: string, name: string) => boolean} */
export function mayWriteEntry(page, kind, name) {
  const guard = kinds.get(kind)?.guard;
  if (guard === 'intention' && name === '*') return page.mayAll(guard, 'write');
  return Boolean(guard) && page.may(guard, 'write', guard === 'mesh' ? '' : name);
}

function creatableKinds(page) {
  return [...kinds].filter(([, { guard }]) => (guard === 'mesh' ? page.may(guard, 'write') : page.maySome(guard, 'write'))).map(([kind]) => kind);
}

/**
 * Returns an entry as it is edited and compared: without what the servers work out.
 * @type {(entry: object) => string}
 */
export const entryText = ({ CreateIndex, ModifyIndex, ...entry }) => pretty(entry);

/** @type {(kind: string, name: string) => string} */
export const entryPath = (kind, name) => `${escapeName(kind)}/${escapeName(name)}`;

/** @type {import('../routes.js').Route['view']} */
export function configView(page) {
  const lists = [...kinds.keys()].map((kind) => page.poll(`config/${kind}`, {}, { every: pollEvery }));
  const rows = () => lists.flatMap((list) => list.value ?? [])
    .map((entry) => ({ kind: entry.Kind, name: entry.Name ?? entry.Kind, summary: kinds.get(entry.Kind).summary(entry), text: JSON.stringify(entry) }))
    .filter(({ kind, text }) => kind === (page.params.kind ?? kind) && page.matches(text))
    .sort((a, b) => a.name.localeCompare(b.name));
  return () => [
    heading('Config entries', { beside: creatableKinds(page).length > 0 && newLink('config-entry', 'New entry') }),
    h('div.filters', menu('Kind', 'kind', [['', 'All'], ...[...kinds.keys()].map((kind) => [kind, kind])], page.params.kind ?? '', (kind) => page.set({ kind: kind || undefined }))),
    lists.some((list) => list.value === undefined) ? loading(page) : table(page, rows(), {
      Name: ({ kind, name }) => link('config-entry', { kind, name }, name),
      Kind: ({ kind }) => h('span.figure', kind),
      Summary: ({ summary }) => h('div.excerpt', { title: summary }, summary),
    }, 'There are no config entries.'),
  ];
}

/**
 * The top of an entry's views.
 * @type {(kind: string, name: string, view: string) => Element[]}
 */
export const entryHeading = (kind, name, view) => [
  heading(name, { above: [link('config', {}, 'Config entries'), link('config', { kind }, kind)], beside: historyLink(kind, name) }),
  tabs([['Entry', 'config-entry'], ['Versions', 'versions']].map(([label, to]) => [label, href(to, { kind, name }), to === view])),
];

/** Returns the kind and the name in an entry's text. Their keys may be in either case, as for the API. */
function identify(text) {
  const entry = parseJSON('The entry', text);
  const kind = entry?.Kind ?? entry?.kind;
  const name = entry?.Name ?? entry?.name ?? (kind === 'mesh' ? kind : '');
  if (!kind || !name) throw new Error('an entry needs a Kind and a Name.');
  return { kind, name };
}

const put = (text, cas) => call('config', { method: 'PUT', params: { cas }, body: text });

/** @type {import('../routes.js').Route['view']} */
export function configEntryView(page) {
  const { kind, name } = page.params;
  if (!kind || !name) return newEntry(page);
  const stored = page.watch(() => `config/${entryPath(kind, name)}`);
  const editor = new Editor(page, {
    id: `${kind} ${name}`,
    source: stored,
    read: (entry) => ({ value: entryText(entry), version: entry.ModifyIndex }),
    blank: '',
    write: (draft, base) => {
      // The condition is about this entry, and would say nothing of another.
      const written = identify(draft);
      if (written.kind !== kind || String(written.name).toLowerCase() !== name.toLowerCase()) throw new Error('its Kind and Name cannot change. Make a new entry instead.');
      return put(draft, base?.version ?? 0);
    },
  });
  const remove = async () => {
    const cas = editor.base.version;
    if (!await confirm({ title: `Delete the ${kind} ${name}?`, text: 'Proxies follow at once.', action: 'Delete' })) return;
    const deleted = await attempt('The entry was not deleted', async () => {
      if (!await call(`config/${entryPath(kind, name)}`, { method: 'DELETE', params: { cas } })) throw new Error('Someone has changed it meanwhile. Look at it again.');
    });
    if (deleted) {
      editor.discard();
      page.go('config', {});
    }
  };
  const body = () => {
    if (!editor.exists && !editor.dirty) return nothing(['There is no such entry. ', link('versions', { kind, name }, 'See its earlier versions')]);
    const writable = mayWriteEntry(page, kind, name);
    return editor.form({ writable, buttons: [writable && editor.exists && deleteButton(remove)] },
      editor.textarea('The entry, as JSON'),
      slot(writable && stored.value?.Sources?.some((source) => source.LegacyID) &&
        h('p.muted', 'Saving here takes the IDs from these intentions. To keep them, edit each under ', link('intentions', { service: name }, 'Intentions'), '.')));
  };
  return () => [entryHeading(kind, name, 'config-entry'), editor.loaded ? body() : loading(page)];
}

function newEntry(page) {
  // Each kind has a draft of its own, so choosing another loses nothing.
  const kind = kinds.has(page.params.kind) ? page.params.kind : 'service-defaults';
  const editor = new Editor(page, {
    id: `a new ${kind}`,
    blank: pretty({ Kind: kind, Name: '', ...kinds.get(kind).example }),
    write: async (draft) => {
      const written = identify(draft);
      if (!await put(draft, 0)) throw new Error(`there is a ${written.kind} ${written.name} already. Edit that one.`);
      return true;
    },
    saved: (_, draft) => page.go('config-entry', identify(draft), { replace: true }),
  });
  return () => {
    const allowed = creatableKinds(page);
    return [
      heading('New config entry', { above: link('config', {}, 'Config entries') }),
      h('nav.tags.kinds', { 'aria-label': 'Kinds' }, allowed.map((other) => h('a.tag', { href: href('config-entry', { kind: other }), 'aria-current': other === kind && 'page' }, other))),
      editor.form({ writable: allowed.includes(kind) }, editor.textarea('The entry, as JSON')),
    ];
  };
}
