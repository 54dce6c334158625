<mujoco model="peg">
  <option timestep="0.004" integrator="implicitfast" gravity="0 0 0"/>
  <visual>
    <global offwidth="256" offheight="256"/>
    <quality shadowsize="0" offsamples="4" numslices="10" numstacks="4"/>
    <headlight ambient="0.5 0.5 0.5" diffuse="0.5 0.5 0.5" specular="0 0 0"/>
    <map znear="0.01"/>
  </visual>
  <default>
    <joint armature="0.02"/>
    <geom contype="0" conaffinity="0" rgba="0.8 0.8 0.8 1" density="300"/>
    <position dampratio="1"/>
    <default class="solid">
      <geom contype="1" conaffinity="1" friction="0.3" solref="0.008 1"/>
    </default>
    <default class="wall">
      <geom type="box" contype="1" conaffinity="1" friction="0.3" solref="0.008 1" rgba="0.2 0.7 0.3 1"/>
    </default>
  </default>
  <worldbody>
    <camera name="front" pos="0.26 0 0.2" xyaxes="0 1 0 -0.55 0 0.84" fovy="50"/>
    <geom name="table" class="solid" type="plane" size="1 1 1" rgba="0.15 0.15 0.25 1"/>
    <body name="socket" mocap="true">
      <geom class="wall" pos="0.028 0 0.015" size="0.012 0.04 0.015"/>
      <geom class="wall" pos="-0.028 0 0.015" size="0.012 0.04 0.015"/>
      <geom class="wall" pos="0 0.028 0.015" size="0.016 0.012 0.015"/>
      <geom class="wall" pos="0 -0.028 0.015" size="0.016 0.012 0.015"/>
    </body>
    <!-- Two links of 0.25 m swing above the table. The hand turns back, and slides up and down. -->
    <body name="upper_arm" pos="-0.35 0 0.26">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 -0.26 0 0 0" size="0.03"/>
      <geom type="capsule" fromto="0 0 0 0.25 0 0" size="0.02"/>
      <body name="forearm" pos="0.25 0 0">
        <joint name="elbow"/>
        <geom type="capsule" fromto="0 0 0 0.25 0 0" size="0.016"/>
        <body name="hand" pos="0.25 0 -0.26">
          <joint name="wrist"/>
          <joint name="lift" type="slide"/>
          <geom type="capsule" fromto="0 0 0.06 0 0 0.26" size="0.008"/>
          <geom name="peg" class="solid" type="cylinder" fromto="0 0 0 0 0 0.06" size="0.01" rgba="0.9 0.2 0.1 1"/>
          <site name="tip" size="0.001"/>
          <camera name="wrist" pos="0.04 0 0.09" xyaxes="0 1 0 -0.94 0 0.34" fovy="70"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder" kp="300"/>
    <position joint="elbow" kp="150"/>
    <position joint="wrist" kp="60"/>
    <position joint="lift" kp="400"/>
  </actuator>
</mujoco>
