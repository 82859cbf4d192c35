function sonoedge_send(RData)
% SONOEDGE_SEND  A Verasonics external process that publishes each frame's least steered plane wave.
%   Of a sequence with three or more angles it sends them all, as an audit, once in the base workspace's
%   sonoedgeAuditSeconds: 1 unless it is set, and Inf for never.
%   Needs sonoedge_pack.m, and JeroMQ on the Java path. It binds the base workspace's sonoedgeEndpoint, or
%   else tcp://127.0.0.1:5555. docs/senders.md has the lines for the setup script.

% Kept on the graphics root, since `clear all` would leave the port bound and lose the socket.
link = getappdata(0, 'sonoedge');
if isempty(link)
    endpoint = evalin('base', 'sonoedgeEndpoint', '''tcp://127.0.0.1:5555''');
    link.context = javaObject('org.zeromq.ZContext');
    link.socket = link.context.createSocket(1);  % PUB
    link.socket.setSndHWM(16);
    link.socket.bind(endpoint);
    link.frameId = 0;
    link.lastAudit = tic;
end

% Read for each frame, since the GUI changes depth and speed of sound while the script runs.
Receive = evalin('base', 'Receive');
Event = evalin('base', 'Event');
TX = evalin('base', 'TX');
TW = evalin('base', 'TW');

% Every frame of the buffer has the first one's layout.
events = Event([Event.rcv] > 0 & [Event.tx] > 0);
receives = Receive([events.rcv]);
events = events([receives.bufnum] == 1 & [receives.framenum] == 1 & [receives.mode] == 0);
receives = Receive([events.rcv]);
transmits = TX([events.tx]);
angles = arrayfun(@(tx) tx.Steer(1), transmits);
[~, sent] = min(abs(angles));

if toc(link.lastAudit) >= evalin('base', 'sonoedgeAuditSeconds', '1')
    % A frame may also hold Doppler or focused acquisitions, and several rounds of the same angles.
    layout = @(n) {transmits(n).focus, receives(n).Apod ~= 0, receives(n).endSample - receives(n).startSample, ...
                   receives(n).sampleMode, receives(n).decimSampleRate};
    alike = find(arrayfun(@(n) isequal(layout(n), layout(sent)), 1:numel(angles)));
    [~, firsts] = unique(angles(alike), 'first');
    if numel(firsts) >= 3, sent = alike(firsts); end
    link.lastAudit = tic;
end

[header, payload] = sonoedge_pack(RData, evalin('base', 'Trans'), evalin('base', 'Resource'), ...
                                  receives(sent), transmits(sent), TW([transmits(sent).waveform]));
header.frame_id = link.frameId;
header.timestamp_ns = double(javaMethod('currentTimeMillis', 'java.lang.System')) * 1e6;
link.frameId = link.frameId + 1;
setappdata(0, 'sonoedge', link);

link.socket.sendMore('rf');
link.socket.sendMore(jsonencode(header));
link.socket.send(payload, 0);
end
