function [header, payload] = sonoedge_pack(RData, Trans, Resource, receive, tx, tw)
% SONOEDGE_PACK  One Verasonics plane-wave acquisition as a sonoedge "rf" message.
%   RData is one frame of the receive buffer; receive, tx and tw are the single Receive, TX and TW
%   structures of the acquisition, as VSX has completed them. header is a struct that still lacks frame_id
%   and timestamp_ns; payload is the samples' bytes.

if Trans.type ~= 0 || tx.focus ~= 0
    error('sonoedge:unsupported', 'sonoedge takes plane waves (TX.focus = 0) from a linear array.');
end
if isfield(Trans, 'HVMux') || any(receive.Apod == 0)
    error('sonoedge:unsupported', 'sonoedge needs every element in one acquisition, with no multiplexer.');
end

% A frame stacks its acquisitions along the rows, and its columns are connector channels, not elements.
if isfield(Trans, 'ConnectorES'), columns = Trans.ConnectorES; else, columns = Trans.Connector; end
samples = RData(receive.startSample:receive.endSample, columns);

soundSpeed = 1540;
if isfield(Resource.Parameters, 'speedOfSound'), soundSpeed = Resource.Parameters.speedOfSound; end
probeHz = Trans.frequency * 1e6;
lensWavelengths = Trans.lensCorrection;
if strcmp(Trans.units, 'mm'), lensWavelengths = lensWavelengths * 1e-3 * probeHz / soundSpeed; end

acquisition.sampling_frequency_hz = receive.decimSampleRate * 1e6 / receive.quadDecim;
acquisition.center_frequency_hz = probeHz;
acquisition.pitch_m = Trans.spacingMm * 1e-3;
acquisition.sound_speed_m_s = soundSpeed;
acquisition.angle_rad = tx.Steer(1);
% Counted from when the pulse's peak crosses the array's centre, with the lens passed twice.
acquisition.start_time_s = (2 * receive.startDepth - mean(tx.Delay) - tw.peak(1) - 2 * lensWavelengths) / probeHz;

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
