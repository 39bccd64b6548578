import { escapeName } from '../api.js';
import { catalog } from '../catalog.js';
import { attempt, confirm } from '../dialog.js';
import { h } from '../dom.js';
import { Editor } from '../editor.js';
import { badge, grid, heading, link, loading, nothing, table } from '../parts.js';
import { historyLink } from './changes.js';
import { buttonLink, deleteButton, menu, newLink, parseJSON, pretty, setField, slot } from './fields.js';

const kind = 'service-intentions';
const maxAttempts = 3;
const maxSuggestions = 200;

const actionBadge = (action) => (action ? badge(action === 'allow' ? 'passing' : 'critical', action) : badge('layer7', 'by request'));
const serviceName = (name) => (name === '*' ? '* (any)' : name);
const ends = (intention) => ({ source: intention.SourceName, destination: intention.DestinationName });

/** @type {import('../routes.js').Route['view']} */
export function intentionsView(page) {
  const { service } = page.params;
  const intentions = page.watch('connect/intentions');
  const concerns = (intention) => !service || [intention.SourceName, intention.DestinationName].some((name) => name === '*' || name.toLowerCase() === service.toLowerCase());
  const matches = (i) => page.matches([i.SourceName, i.DestinationName, i.Action ?? 'by request', i.Description, ...(i.Permissions ?? []).map(describeMatch)].join(' '));
  return () => [
    heading(service ? `Intentions of ${service}` : 'Intentions', {
      above: service && link('intentions', {}, 'Intentions'),
      below: 'Of those that match a connection, the one with the highest precedence decides.',
      beside: page.maySome('intention', 'write') && newLink('intention', 'New intention'),
    }),
    intentions.value === undefined ? loading(page) : table(page, intentions.value.filter(concerns).filter(matches), {
      'Source → destination': (i) => link('intention', ends(i), `${serviceName(i.SourceName)} → ${serviceName(i.DestinationName)}`),
      Action: (i) => [actionBadge(i.Action), i.Permissions?.map((p) => h('div.muted.words', `${p.Action} ${describeMatch(p)}`))],
      Precedence: (i) => h('span.figure', i.Precedence),
      Description: (i) => i.Description,
    }, 'There are no intentions.'),
  ];
}

/** Puts into words the requests that a layer 7 permission matches. */
function describeMatch({ HTTP: http = {}, JWT: jwt }) {
  const header = ({ Name: name, Invert: invert, ...tests }) =>
    [invert ? 'unless header' : 'with header', name, ...Object.entries(tests).map(([test, value]) => (value === true ? test : `${test} ${value}`))].join(' ');
  return [
    http.Methods?.join(', '), http.PathExact, http.PathPrefix && `${http.PathPrefix}*`, http.PathRegex && `path matching ${http.PathRegex}`,
    ...(http.Header ?? []).map(header), jwt && 'with a JWT',
  ].filter(Boolean).join(' ') || 'any request';
}

/** The fields that the form edits, from an intention or from a source of an entry. */
const editable = ({ Action: action, Description: description, Permissions: permissions }) =>
  ({ Action: action ?? '', Description: description ?? '', Permissions: permissions?.length ? pretty(permissions) : '' });

const readEntry = (page, destination) => page.call(`config/${kind}/${escapeName(destination)}`, { params: { consistent: '' } });

function parseDraft({ Action: action, Description: description, Permissions: text }) {
  const permissions = text.trim() ? parseJSON('Permissions', text) : [];
  if (!Array.isArray(permissions)) throw new Error('Permissions must be a list.');
  if (action && permissions.length > 0) throw new Error(`an intention cannot both ${action} everything and have permissions. Empty them, or choose "By request".`);
  if (!action && permissions.length === 0) throw new Error('"By request" needs at least one permission.');
  return { Action: action || undefined, Description: description, Permissions: action ? undefined : permissions };
}

/**
 * Changes an intention unless it is no longer the one in base, and reports whether it did. The routes
 * of intentions have no check-and-set, so this goes through the destination's entry, and tries again
 * if only another of its sources has changed meanwhile.
 * @param {(entry: object, old?: object) => Promise<any>} change gives false if the entry has changed
 */
async function changeIntention(page, source, destination, base, change) {
  for (let i = 0; i < maxAttempts; i++) {
    const entry = await readEntry(page, destination) ?? { Kind: kind, Name: destination, Sources: [], ModifyIndex: 0 };
    const old = entry.Sources.find(({ Name: name }) => name === source);
    if (pretty(old && editable(old)) !== pretty(base)) return false;
    if (await change(entry, old) !== false) return true;
  }
  throw new Error(`the intentions of ${destination} keep changing. Try again.`);
}

/** An entry cannot be without sources, so it goes with its last. */
function putSources(page, entry, sources) {
  const params = { cas: entry.ModifyIndex };
  if (sources.length === 0) return page.call(`config/${kind}/${escapeName(entry.Name)}`, { method: 'DELETE', params });
  return page.call('config', { method: 'PUT', params, json: { ...entry, Sources: sources } });
}

/** Writing an entry takes the IDs from its intentions, and whoever made those may still use them. */
const hasIDs = (sources) => sources.some((source) => source.LegacyID);

function writeIntention(page, source, destination, draft, base) {
  const fields = parseDraft(draft);
  return changeIntention(page, source, destination, base, (entry, old) => {
    if (hasIDs(entry.Sources)) return writeKeepingIDs(page, source, destination, old, fields);
    return putSources(page, entry, old ? entry.Sources.map((other) => (other === old ? { ...old, ...fields } : other)) : [...entry.Sources, { Name: source, ...fields }]);
  });
}

function deleteIntention(page, source, destination, base) {
  return changeIntention(page, source, destination, base, (entry, old) => {
    const others = entry.Sources.filter((other) => other !== old);
    if (hasIDs(others)) return page.call('connect/intentions/exact', { method: 'DELETE', params: { source, destination } });
    return putSources(page, entry, others);
  });
}

function writeKeepingIDs(page, source, destination, old, fields) {
  const json = { SourceName: source, DestinationName: destination, SourceType: 'consul', Meta: old?.LegacyMeta, ...fields };
  if (!old?.LegacyID) return page.call('connect/intentions/exact', { method: 'PUT', params: { source, destination }, json });
  if (fields.Permissions) throw new Error('an intention with an ID cannot have permissions. Delete it, and make it again.');
  return page.call(`connect/intentions/${old.LegacyID}`, { method: 'PUT', json });
}

const blank = { Action: 'allow', Description: '', Permissions: '' };
const examplePermissions = [{ Action: 'allow', HTTP: { PathPrefix: '/v1/', Methods: ['GET'] } }];

function actionFields(editor) {
  const { Action: action, Permissions: permissions } = editor.draft;
  return [
    menu('Action', 'Action', [['allow', 'Allow'], ['deny', 'Deny'], ['', 'By request (layer 7)']], action, (value) => setField(editor, 'Action', value)),
    editor.input('Description', 'Description'),
    slot((!action || Boolean(permissions)) && [
      editor.textarea('Permissions, as JSON', 'Permissions'),
      h('p.muted', 'The first that matches a request decides. For example: ', h('code', JSON.stringify(examplePermissions))),
    ]),
  ];
}

/** @type {import('../routes.js').Route['view']} */
export function intentionView(page) {
  const { id, source, destination } = page.params;
  if (id) return intentionByID(page, id);
  if (!source || !destination) return newIntention(page);
  const stored = page.watch('connect/intentions/exact', { source, destination });
  const editor = new Editor(page, {
    id: `intention ${source} → ${destination}`,
    source: stored,
    // Its ModifyIndex is the entry's, which also moves with the other sources.
    read: (intention) => ({ value: editable(intention), version: pretty(editable(intention)) }),
    blank: { ...blank, Action: 'deny' },
    write: (draft, base) => writeIntention(page, source, destination, draft, base?.value),
    show: (value) => `Action: ${value.Action || 'by request'}\nDescription: ${value.Description}\n${value.Permissions}`,
  });
  const remove = async () => {
    const shown = editor.base.value;
    const sure = await confirm({
      title: `Delete the intention ${source} → ${destination}?`, action: 'Delete',
      text: 'The next intention that matches, or else the default policy, will decide about new connections.',
      warning: shown.Permissions && 'Its layer 7 permissions go with it.',
    });
    const deleted = sure && await attempt('The intention was not deleted', async () => {
      if (!await deleteIntention(page, source, destination, shown)) throw new Error('Someone has changed it meanwhile. Look at it again.');
    });
    if (deleted) {
      editor.discard();
      page.go('intentions', {});
    }
  };
  return () => {
    const writable = mayWrite(page, destination);
    const permissions = stored.value?.Permissions;
    return [
      heading(`${serviceName(source)} → ${serviceName(destination)}`, {
        above: link('intentions', {}, 'Intentions'),
        below: stored.value ? `Precedence ${stored.value.Precedence}` : stored.value === null && 'There is no such intention.',
        beside: h('div.actions',
          source !== '*' && destination !== '*' && buttonLink('explain', { source, destination }, 'Explain'),
          historyLink(kind, destination)),
      }),
      slot(permissions && grid(permissions, { Action: (p) => actionBadge(p.Action), 'Requests, in this order': (p) => h('code', describeMatch(p)) })),
      !editor.loaded ? loading(page)
        : (writable || editor.exists) && editor.form({ writable, buttons: [writable && editor.exists && deleteButton(remove)] }, actionFields(editor)),
    ];
  };
}

const mayWrite = (page, destination) => (destination === '*' ? page.mayAll('intention', 'write') : page.may('intention', 'write', destination));

function intentionByID(page, id) {
  const stored = page.poll(() => `connect/intentions/${escapeName(id)}`);
  return () => {
    if (stored.value) page.go('intention', ends(stored.value), { replace: true });
    return [heading('Intention', { above: link('intentions', {}, 'Intentions') }), stored.value === null ? nothing('No intention has this ID.') : loading(page)];
  };
}

function newIntention(page) {
  catalog.follow(page);
  const named = (draft) => ({ source: draft.Source.trim(), destination: draft.Destination.trim() });
  const editor = new Editor(page, {
    id: 'a new intention',
    blank: { Source: '', Destination: '', ...blank },
    write: async (draft) => {
      const { source, destination } = named(draft);
      if (!source || !destination) throw new Error('it needs a source and a destination.');
      if (!await writeIntention(page, source, destination, draft)) throw new Error(`there is an intention ${source} → ${destination} already. Edit that one.`);
      return true;
    },
    saved: (_, draft) => page.go('intention', named(draft), { replace: true }),
  });
  const nameField = (field) => editor.input(field, field, { list: 'service-names', placeholder: 'A service, or * for any', required: true });
  return () => [
    heading('New intention', { above: link('intentions', {}, 'Intentions') }),
    editor.form({ writable: page.maySome('intention', 'write') }, h('div.pair', nameField('Source'), nameField('Destination')), actionFields(editor)),
    h('datalist', { id: 'service-names' },
      catalog.services.filter((service) => service.kind !== 'connect-proxy').slice(0, maxSuggestions).map(({ name }) => h('option', name))),
  ];
}
