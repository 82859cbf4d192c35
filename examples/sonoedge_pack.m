function [header, payload] = sonoedge_pack(RData, Trans, Resource, receive, tx, tw)
% SONOEDGE_PACK  Verasonics plane-wave acquisitions as one sonoedge "rf" message.
%   RData is one frame of the receive buffer; receive, tx and tw are the Receive, TX and TW structures of
%   an acquisition, as VSX has completed them. For an audit they are arrays, with an entry for each angle.
%   header is a struct that still lacks frame_id and timestamp_ns; payload is the samples' bytes.

for n = numel(receive):-1:1
    [headers(n), payloads{n}] = packOne(RData, Trans, Resource, receive(n), tx(n), tw(n));
end
header = headers(1);
payload = vertcat(payloads{:});
if numel(headers) > 1
    acquisitions = [headers.acquisition];
    shared = arrayfun(@(each) {each.shape, rmfield(each.acquisition, {'angle_rad', 'start_time_s'})}, ...
                      headers, 'UniformOutput', false);
    if ~isequal(shared{:})
        error('sonoedge:unsupported', 'The angles of an audit must share their length and frequencies.');
    end
    header.shape = [numel(headers), header.shape];
    header.acquisition.angle_rad = [acquisitions.angle_rad];
    header.acquisition.start_time_s = [acquisitions.start_time_s];
end
end

function [header, payload] = packOne(RData, Trans, Resource, receive, tx, tw)
if Trans.type ~= 0 || tx.focus ~= 0
    error('sonoedge:unsupported', 'sonoedge takes plane waves (TX.focus = 0) from a linear array.');
end
if isfield(Trans, 'HVMux') || any(receive.Apod == 0)
    error('sonoedge:unsupported', 'sonoedge needs every element in one acquisition, with no multiplexer.');
end

% A frame stacks its acquisitions along the rows, and its columns are connector channels, not elements.
if isfield(Trans, 'ConnectorES'), columns = Trans.ConnectorES; else, columns = Trans.Connector; end
samples = RData(receive.startSample:receive.endSample, columns);

nominalSpeed = fieldOr(Resource.Parameters, 'speedOfSound', 1540);
probeHz = Trans.frequency * 1e6;
lensWavelengths = Trans.lensCorrection;
if strcmp(Trans.units, 'mm'), lensWavelengths = lensWavelengths * 1e-3 * probeHz / nominalSpeed; end

% Vantage NXT has no quadDecim.
acquisition.sampling_frequency_hz = receive.decimSampleRate * 1e6 / fieldOr(receive, 'quadDecim', 1);
acquisition.center_frequency_hz = probeHz;
acquisition.pitch_m = Trans.spacingMm * 1e-3;
% The speed slider leaves wavelengths and delays as they are, so the same delays steer by another angle.
speedFactor = fieldOr(Resource.Parameters, 'speedCorrectionFactor', 1);
acquisition.sound_speed_m_s = nominalSpeed * speedFactor;
acquisition.angle_rad = asin(speedFactor * sin(tx.Steer(1)));
% Counted from when the pulse's peak crosses the array's centre, with the lens passed twice.
acquisition.start_time_s = (2 * receive.startDepth - mean(tx.Delay) - tw.peak(1) - 2 * lensWavelengths) / probeHz;

% In harmonic imaging, the echoes lie at about twice the frequency that is sent.
sent = fieldOr(tw, 'Parameters', Trans.frequency);
heard = fieldOr(receive, 'demodFrequency', Trans.frequency);
if abs(heard / sent(1) - 2) < 0.25 && heard > 1.25 * Trans.frequency ...
        && heard <= max(fieldOr(Trans, 'Bandwidth', Inf))
    acquisition.center_frequency_hz = heard * 1e6;
end

% MATLAB stores columns first and the message rows first, hence the transposes.
switch receive.sampleMode
    case {'BS100BW', 'BS50BW'}  % rows alternate between I and -Q
        acquisition.sampling_frequency_hz = acquisition.sampling_frequency_hz / 2;
        acquisition.demodulation_frequency_hz = receive.demodFrequency * 1e6;
        inPhase = single(samples(1:2:end - 1, :)).';
        quadrature = -single(samples(2:2:end, :)).';
        values = [inPhase(:), quadrature(:)].';
        shape = fliplr(size(inPhase));
        dtype = 'complex64';
    case {'NS200BW', 'BS67BW'}
        values = int16(samples).';
        shape = size(samples);
        dtype = 'int16';
    otherwise
        error('sonoedge:unsupported', 'sonoedge_pack does not know the sample mode %s.', receive.sampleMode);
end

header = struct('version', 1, 'shape', shape, 'dtype', dtype, 'source', ['verasonics-' Trans.name], ...
                'acquisition', acquisition);
payload = typecast(values(:), 'int8');
end

function value = fieldOr(structure, name, default)
value = default;
if isfield(structure, name) && ~isempty(structure.(name)), value = structure.(name); end
end
